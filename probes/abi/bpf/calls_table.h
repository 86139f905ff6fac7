/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The calls in progress, and how they survive fork and coroutines that share a stack. */
#pragma once

#define MAX_CALLS (1 << 20)
#define MAX_ANCESTORS 4
#define MAX_HEIRS 256

/*
 * A call that another one starts on top of was either unwound, or belongs to a coroutine whose
 * stack was copied away. It moves to one of a few shelves, so the former cannot pile up.
 */
#define SHELF_DISPLACED 0x80000000
#define DISPLACED_SHELF(fingerprint) (SHELF_DISPLACED | (u32)((fingerprint) >> 54))

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_CALLS);
	__type(key, struct call_key);
	__type(value, struct call);
} calls SEC(".maps");

/* Until then, which for most targets is for ever, the shelves need no look. */
TL_INLINE bool tl_any_displaced(void)
{
	return tl_cell(CELL_ANY_DISPLACED);
}

TL_INLINE void tl_note_displaced(void)
{
	u32 index = CELL_ANY_DISPLACED;
	u64 *cell = bpf_map_lookup_elem(&cells, &index);

	if (cell && !*cell)
		*cell = 1;
}

/* A process that has entered a probed call, or descends from one. */
struct caller {
	u32 parent, youngest_child, older_sibling, visible_pid;
	u64 born, forked;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, u32);
	__type(value, struct caller);
} callers SEC(".maps");

/* The same scratch as a map's value: Linux 6.1 takes keys and values from no other memory. */
TL_INLINE struct scratch *tl_as_map_value(struct scratch *s)
{
	u32 index;

	if (!s)
		return 0;
	index = s->claim;
	return bpf_map_lookup_elem(&scratches, &index);
}

struct task_struct___calls {
	int pid, tgid;
} TL_KERNEL_STRUCT;

TL_INLINE void tl_note_callers_changed(void)
{
	u32 index = CELL_CALLERS_CHANGED;
	u64 *cell = bpf_map_lookup_elem(&cells, &index);

	if (cell)
		__sync_fetch_and_add(cell, 1);
}

SEC("raw_tp/sched_process_fork")
int tl_calls_on_fork(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct___calls *task = (void *)ctx->args[1];
	struct caller child = { .parent = bpf_get_current_pid_tgid() >> 32 }, *parent;
	u32 process = BPF_CORE_READ(task, tgid), parent_process = child.parent;

	if (process != (u32)BPF_CORE_READ(task, pid))
		return 0;
	parent = bpf_map_lookup_elem(&callers, &parent_process);
	if (!parent) {
		/* The id may have been a caller's before. */
		if (!bpf_map_delete_elem(&callers, &process))
			tl_note_callers_changed();
		return 0;
	}
	child.visible_pid = tl_visible_tid((u64)task);
	child.born = bpf_ktime_get_ns();
	child.older_sibling = parent->youngest_child;
	bpf_map_update_elem(&callers, &process, &child, BPF_ANY);
	parent->youngest_child = process;
	parent->forked = child.born;
	tl_note_callers_changed();
	return 0;
}

/*
 * The keyed process as a caller. It becomes one on request, and otherwise may be all zeros. A timed
 * hit always asks the map, which would forget a process that nobody asks for.
 */
TL_INLINE struct known_caller *tl_caller(struct scratch *s, bool is_entering)
{
	struct known_caller *known = &s->calls.caller;
	u64 changes = tl_cell(CELL_CALLERS_CHANGED);
	struct caller *caller, none = {};

	if (known->process == s->calls.key.process && known->changes == changes && !s->timing_weight)
		return known;
	caller = bpf_map_lookup_elem(&callers, &s->calls.key.process);
	*known = (struct known_caller){ .changes = changes };
	if (caller) {
		known->process = s->calls.key.process;
		known->parent = caller->parent;
		known->forked = caller->forked;
	} else if (is_entering) {
		bpf_map_update_elem(&callers, &s->calls.key.process, &none, BPF_NOEXIST);
		/* That may have pushed another out. */
		tl_note_callers_changed();
	}
	return known;
}

/* Returns whether the process may have inherited calls. */
TL_INLINE bool tl_note_caller(struct scratch *s)
{
	return tl_caller(s, true)->parent;
}

TL_INLINE bool tl_may_inherit(struct scratch *s)
{
	return tl_caller(s, false)->parent;
}

/* Whether a fork may have shared s->calls.call with another process. */
TL_INLINE bool tl_call_is_shared(struct scratch *s)
{
	struct known_caller *caller = tl_caller(s, false);

	return caller->parent || caller->forked > s->calls.call.entered;
}

/* Whether this process was forked inside the keyed call of an ancestor. Copies it on request. */
TL_API u64 tl_call_inherited(struct scratch *s, u64 copy)
{
	struct call_key key;
	u32 visible_pid = 0;

	s = tl_as_map_value(s);
	if (!s)
		return 0;
	key = s->calls.key;
	for (u32 i = 0; i < MAX_ANCESTORS; i++) {
		struct caller *caller = bpf_map_lookup_elem(&callers, &key.process);
		struct call *call;

		if (!caller || !caller->parent)
			break;
		if (!i)
			visible_pid = caller->visible_pid;
		key.process = caller->parent;
		call = bpf_map_lookup_elem(&calls, &key);
		if (!call || call->entered >= caller->born)
			continue;
		if (copy) {
			s->calls.call = *call;
			s->calls.call.visible_pid = visible_pid;
			s->calls.call.thread = 0;
			/* The ancestor may have returned meanwhile, and its memory been reused. */
			if (*(volatile u64 *)&call->entered >= caller->born)
				break;
			bpf_map_update_elem(&calls, &s->calls.key, &s->calls.call, BPF_NOEXIST);
		}
		return 1;
	}
	return 0;
}

/* Hands s->calls.call, which is ending here, to the children that were forked inside it. */
TL_API u64 tl_call_bequeath(struct scratch *s)
{
	struct call_key key;
	struct caller *caller;

	s = tl_as_map_value(s);
	if (!s)
		return 0;
	key = s->calls.key;
	caller = bpf_map_lookup_elem(&callers, &key.process);
	if (!caller || caller->forked <= s->calls.call.entered)
		return 0;
	s->calls.call.thread = 0;
	key.process = caller->youngest_child;
	for (u32 i = 0; i < MAX_HEIRS; i++) {
		caller = bpf_map_lookup_elem(&callers, &key.process);
		if (!caller || caller->born <= s->calls.call.entered ||
		    caller->parent != s->calls.key.process)
			break;
		s->calls.call.visible_pid = caller->visible_pid;
		bpf_map_update_elem(&calls, &key, &s->calls.call, BPF_NOEXIST);
		key.process = caller->older_sibling;
	}
	return 0;
}

/* The call under the key, this process's own or an inherited one. */
TL_INLINE struct call *tl_call_lookup(struct scratch *s)
{
	struct call *call = bpf_map_lookup_elem(&calls, &s->calls.key);

	if (call)
		return call;
	/* Look again in any case: the parent may just have bequeathed it. */
	tl_call_inherited(s, 1);
	return bpf_map_lookup_elem(&calls, &s->calls.key);
}

/* Points the key at the call that the registers belong to. Returns whether there is one. */
TL_API u64 tl_call_select(struct scratch *s)
{
	struct call *call;
	bool on_top;

	s = tl_as_map_value(s);
	if (!s)
		return 0;
	s->calls.key.shelf = 0;
	call = tl_call_lookup(s);
	on_top = call && call->return_address == s->calls.return_address;
	if (!tl_any_displaced() || (on_top && call->fingerprint == s->calls.fingerprint))
		return on_top;
	s->calls.key.shelf = DISPLACED_SHELF(s->calls.fingerprint);
	call = bpf_map_lookup_elem(&calls, &s->calls.key);
	if (call && call->return_address == s->calls.return_address &&
	    call->fingerprint == s->calls.fingerprint)
		return 1;
	/* Some calling conventions preserve no register. */
	s->calls.key.shelf = 0;
	return on_top;
}

TL_INLINE struct call *tl_call_find(struct scratch *s)
{
	return tl_call_select(s) ? bpf_map_lookup_elem(&calls, &s->calls.key) : 0;
}

/* Drops the keyed call. Inline, because older kernels allow only 8 frames. */
TL_INLINE u64 tl_call_forget(struct scratch *s)
{
	struct call *call;

	if (!tl_call_inherited(s, 0))
		return bpf_map_delete_elem(&calls, &s->calls.key);
	/* An empty record keeps it from being inherited again. */
	call = bpf_map_lookup_elem(&calls, &s->calls.key);
	if (call)
		call->return_address = call->chain = 0;
	return 0;
}

TL_API u64 tl_call_abandon(struct scratch *s);

/* Makes sure that no earlier call at this position matches the present registers. */
TL_API u64 tl_call_vacate(struct scratch *s)
{
	struct call *call;

	s = tl_as_map_value(s);
	if (!s)
		return 0;
	s->calls.key.shelf = 0;
	call = bpf_map_lookup_elem(&calls, &s->calls.key);
	if (call && call->chain) {
		tl_call_abandon(s);
		tl_note_displaced();
		s->calls.key.shelf = DISPLACED_SHELF(call->fingerprint);
		bpf_map_update_elem(&calls, &s->calls.key, call, BPF_ANY);
	}
	s->calls.key.shelf = DISPLACED_SHELF(s->calls.fingerprint);
	if (tl_any_displaced())
		bpf_map_delete_elem(&calls, &s->calls.key);
	s->calls.key.shelf = 0;
	return call ? tl_call_forget(s) : 0;
}
