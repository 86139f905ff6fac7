/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Runs a site's actions, and sends their events. */
#pragma once

/* Generated for each program. */
extern __hidden u64 tl_actions(void *ctx, struct scratch *s);

/*
 * While one program replaces another, both are attached to a point. The one that the kernel runs
 * first decides whose hit it is, and leaves a mark for the other. So each hit counts once.
 */
enum gate {
	GATE_CLOSED,
	GATE_OPEN,
	GATE_RUN_AND_MARK,
	GATE_UNLESS_MARKED,
	GATE_YIELD_AND_MARK,
	GATE_IF_MARKED,
};
TL_SHARE_ALL(u32, gate);

#define SITE_HEARS_TRACER 0x100
#define SITE_HAS_UNDO 0x200
#define SITE_MARK_SHIFT 10
TL_SHARE(u32, SITE_HAS_UNDO);
TL_SHARE(u32, SITE_HEARS_TRACER);
TL_SHARE(u32, SITE_MARK_SHIFT);

struct site {
	u64 actions;
	u32 state;     /* the gate, the two flags, and above them the site that marks are for */
	u32 unclaimed; /* hits that found no free scratch */
	u64 hits;      /* estimated by timing.h */
};
TL_SHARE_STRUCT(site, SiteRow);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_SITES);
	__type(key, u32);
	__type(value, struct site);
} sites SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u64);
	__type(value, u8);
} marks SEC(".maps");

/* The threads of the tracer's process that are doing the tracer's work. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 256);
	__type(key, u32);
	__type(value, u8);
} muted SEC(".maps");

/* Odd while the scratch of the same index is in use. A cache line each. */
struct claim {
	u64 serial;
	u64 padding[7];
};
TL_SHARE_STRUCT(claim, Claim);

/* The loader sizes these two. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct claim);
} claims SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct scratch));
} scratches SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4 << 20);
} events SEC(".maps");

#include "stop.h"
#include "timing.h"

TL_API u64 tl_passes_gate(u64 state)
{
	u32 tid = bpf_get_current_pid_tgid();
	/* Every CPU's idle task has thread id 0. */
	u64 key = state >> SITE_MARK_SHIFT << 32 | (tid ?: ~bpf_get_smp_processor_id());
	u8 gate = state, mark = 1;

	switch (gate) {
	case GATE_RUN_AND_MARK:
		return !bpf_map_update_elem(&marks, &key, &mark, BPF_ANY);
	case GATE_UNLESS_MARKED:
		return bpf_map_delete_elem(&marks, &key) != 0;
	case GATE_YIELD_AND_MARK:
		return bpf_map_update_elem(&marks, &key, &mark, BPF_ANY) != 0;
	case GATE_IF_MARKED:
		return !bpf_map_delete_elem(&marks, &key);
	}
	return 0;
}

TL_INLINE bool tl_is_tracer(void)
{
	u32 tid;

	if (tl_current()->tgid != config.tracer_tgid)
		return false;
	if (!config.hears_host)
		return true;
	tid = tl_tid();
	return bpf_map_lookup_elem(&muted, &tid);
}

/* The actions to try at this hit of a site, a bit for each. Also gives the site's state. */
TL_INLINE u64 tl_admit(u32 site_id, u32 *seen)
{
	volatile struct site *site = bpf_map_lookup_elem(&sites, &site_id);
	u32 state;

	if (!site)
		return 0;
	*seen = state = site->state;
	if ((u8)state != GATE_OPEN && !tl_passes_gate(state))
		return 0;
	if (!(state & SITE_HEARS_TRACER) && tl_is_tracer())
		return 0;
	return site->actions;
}

/* A preempted or sleeping program keeps its scratch, so there are this many to try from any CPU. */
#define CLAIM_TRIES 64
#define NO_CLAIM 0xffffffff
TL_SHARE(u32, CLAIM_TRIES);

TL_INLINE bool tl_try_claim(u32 index)
{
	struct claim *claim = bpf_map_lookup_elem(&claims, &index);
	u64 free;

	if (!claim)
		return false;
	free = claim->serial & ~1ULL;
	return __sync_val_compare_and_swap(&claim->serial, free, free + 1) == free;
}

static long tl_try_next_claim(u32 attempt, u32 *search)
{
	if (!tl_try_claim(search[0] + attempt))
		return 0;
	search[1] = search[0] + attempt;
	return 1;
}

TL_API u64 tl_claim_spare(u64 site_id, u64 first)
{
	u32 search[2] = { first, NO_CLAIM }, key = site_id;
	struct site *site;

	bpf_loop(CLAIM_TRIES, tl_try_next_claim, search, 0);
	if (search[1] == NO_CLAIM && (site = bpf_map_lookup_elem(&sites, &key)))
		__sync_fetch_and_add(&site->unclaimed, 1);
	return search[1];
}

/* Null if every scratch is in use. Otherwise tl_hit() must follow. */
TL_INLINE struct scratch *tl_claim(u32 site_id, u64 actions)
{
	u32 index = 2 * bpf_get_smp_processor_id();
	struct scratch *s;

	if (!tl_try_claim(index))
		index = tl_claim_spare(site_id, index);
	s = bpf_map_lookup_elem(&scratches, &index);
	if (!s)
		return 0;
	s->actions = actions;
	s->serial++;
	s->claim = index;
	s->site = site_id;
	s->event.nsecs = 0;
	s->task_facts = 0;
	tl_choose_timing(s);
	return s;
}

TL_INLINE void tl_release(struct scratch *s)
{
	u32 index = s->claim;
	volatile struct claim *claim = bpf_map_lookup_elem(&claims, &index);

	if (!claim)
		return;
#if defined(__TARGET_ARCH_x86)
	claim->serial++; /* stores stay in order here, and an atomic costs more */
#else
	__sync_lock_test_and_set(&claim->serial, claim->serial + 1);
#endif
}

TL_INLINE void tl_hit(void *ctx, struct scratch *s)
{
	tl_actions(ctx, s);
	if (s->timed_counters)
		tl_time_actions(s, 0);
	tl_release(s);
}

#define SCOPE_SYSTEM 0
#define SCOPE_FAMILY -1
TL_SHARE(s64, SCOPE_SYSTEM);
TL_SHARE(s64, SCOPE_FAMILY);

TL_INLINE bool tl_select(struct scratch *s, u32 declaration, u32 counters, s64 scope)
{
	if (scope == SCOPE_FAMILY ? !tl_in_target() : scope != SCOPE_SYSTEM && tl_pid() != scope)
		return false;
	if (s->timing_weight)
		tl_time_actions(s, counters);
	s->event.declaration = declaration;
	s->counters = counters;
	s->round = 0;
	s->arguments_ready = 0;
	return true;
}

TL_INLINE void tl_start_action(struct scratch *s)
{
	s->send = 0;
	s->overflowed = 0;
	s->event.effects_done = 0;
	s->store.valid_increments = 0;
	s->event.capture_bytes = 0;
	tl_count(s->counters + COUNT_HITS);
}

/* Whether an action runs at this hit. Any other scope than the two above is a pid. */
TL_API u64 tl_begin(struct scratch *s, u64 declaration, u64 counters, u64 scope)
{
	if (!s || tl_is_stopped(s, counters))
		return 0;
	if (!tl_select(s, declaration, counters, scope) || !tl_find_entry(s))
		return 0;
	tl_start_action(s);
	return 1;
}

/* Whether a return probe takes note of this hit. */
TL_API u64 tl_begin_returns(struct scratch *s, u64 declaration, u64 counters, u64 scope)
{
	return s && tl_select(s, declaration, counters, scope);
}

enum next_return { RETURN_NONE, RETURN_RUN, RETURN_SKIP };
TL_SHARE_ALL(s32, next_return);

/*
 * Whether one more call ends at this hit. A probe that has been stopped still pairs its calls, or
 * they would count as missed returns.
 */
TL_API u64 tl_next_return(struct scratch *s)
{
	if (!s || !tl_call_next(s))
		return RETURN_NONE;
	if (tl_is_stopped(s, s->counters))
		return RETURN_SKIP;
	tl_start_action(s);
	return RETURN_RUN;
}

TL_API u64 tl_send(struct scratch *s)
{
	u64 size;

	if (!s)
		return 0;
	tl_need_arguments(s);
	tl_nsecs(s);
	tl_describe_task(s);
	size = s->event.capture_bytes;
	barrier_var(size);
	if (s->overflowed == OVERFLOWED_LOG)
		tl_count(s->counters + COUNT_OVERSIZED);
	if (s->overflowed || size > sizeof(s->captures) ||
	    tl_ring_write(&events, &s->event, sizeof(s->event) + size, false))
		tl_count(s->counters + COUNT_LOST);
	return 0;
}

/* Run by the tracer on itself, from inside a pid namespace. */
SEC("raw_tp")
int tl_own_tgid(void *ctx)
{
	return bpf_get_current_pid_tgid() >> 32;
}
