/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Follows Go between a goroutine's stack and its thread's. A first snapshot must hold both before
 * anything is known of the program, so the runtime's structures are recognised by their pointers.
 * tracelua-binary's unwind/crossing.rs crosses just as this does, and the engine's
 * stack/goroutine.rs searches as it does.
 */
#pragma once

/* So much of a thread's static variables is searched for Go's pointer to its `g`. */
#define THREAD_WORDS 256
/* Each is a read that may fault, in any program. */
#define MOST_GO_CANDIDATES 24
/* `m.curg` is the 24th or 25th word, according to the release. */
#define FIRST_CURG_WORD 16
TL_SHARE(u64, THREAD_WORDS);
TL_SHARE(usize, FIRST_CURG_WORD);
TL_SHARE(usize, WORD_OF_GOROUTINE);
TL_SHARE(u32, TLS_IS_BELOW);

TL_INLINE bool tl_may_be_pointer(u64 word)
{
	return word % 8 == 0 && word - 0x10000 < 1ULL << 48;
}

TL_INLINE bool tl_is_on_goroutine(struct unwind_state *u, u64 sp)
{
	struct goroutine *goroutine = &u->snapshot.goroutine;

	return sp - goroutine->low < goroutine->high - goroutine->low;
}

TL_INLINE bool tl_read_g(struct unwind_state *u, u64 address)
{
	return !bpf_probe_read_user(&u->g, sizeof(u->g), (void *)address) && u->g.low < u->g.high;
}

/* Notes the `m` that a `g` leads to, if its `g0` leads back. Returns whether the search is over. */
TL_API u64 tl_try_go_thread(struct scratch *s, u64 g)
{
	struct unwind_state *u;
	u64 m;

	if (!s)
		return 1;
	u = &s->unwind;
	if (++u->go_candidates > MOST_GO_CANDIDATES)
		return 1;
	if (!tl_read_g(u, g) || !tl_may_be_pointer(u->g.m))
		return 0;
	m = u->g.m;
	if (bpf_probe_read_user(u->m, sizeof(u->m), (void *)m) || !tl_read_g(u, u->m[0]) || u->g.m != m)
		return 0;
	u->go_thread = m;
	u->system_high = u->g.high;
	u->system_sp = u->snapshot.goroutine.system_sp = u->g.sp;
	return 1;
}

/* The window holds the thread's variables. Those nearest to the thread pointer go first. */
static long tl_try_thread_word(u32 index, struct scratch **s)
{
	struct unwind_state *u = &(*s)->unwind;
	u64 word = tl_window_word(u, TLS_IS_BELOW ? u->cursor - 8 - index * 8ULL : index * 8ULL);

	return tl_may_be_pointer(word) && tl_try_go_thread(*s, word);
}

/* Apart from `g0`, only the running goroutine points both to the `m` and to itself. */
static long tl_try_running_goroutine(u32 index, struct scratch **s)
{
	struct unwind_state *u = &(*s)->unwind;
	struct goroutine *goroutine = &u->snapshot.goroutine;
	u64 slot = FIRST_CURG_WORD + index, g;

	barrier_var(slot);
	g = u->m[slot % GO_M_WORDS];
	if (!tl_may_be_pointer(g) || g == u->m[0] || !tl_read_g(u, g) || u->g.m != u->go_thread ||
	    u->g.own_address != g)
		return 0;
	goroutine->address = g;
	goroutine->low = u->g.low;
	goroutine->high = u->g.high;
	goroutine->sp = u->g.sp;
	goroutine->ip = u->g.ip;
	return 1;
}

/* Copies the variables next to the thread pointer into the window. Returns how many words. */
TL_INLINE u64 tl_read_thread_words(struct unwind_state *u, u64 pointer)
{
	u64 size = THREAD_WORDS * 8;

	u->window_size = 0;
	if (!tl_may_be_pointer(pointer))
		return 0;
	if (bpf_probe_read_user(u->window, size, (void *)(TLS_IS_BELOW ? pointer - size : pointer))) {
		size = (TLS_IS_BELOW ? pointer : -pointer) % STACK_PAGE;
		barrier_var(size);
		if (size > THREAD_WORDS * 8 ||
		    bpf_probe_read_user(u->window, size, (void *)(TLS_IS_BELOW ? pointer - size : pointer)))
			return 0;
	}
	u->cursor = size;
	return size / 8;
}

/* Fills the snapshot's goroutine, once for each walk. It stays zero if the thread runs none. */
TL_API u64 tl_find_goroutine(struct scratch *s)
{
	struct scratch *scratch;
	struct unwind_state *u;
	u64 g;

	if (!s || s->unwind.has_sought_goroutine)
		return 0;
	u = &s->unwind;
	u->has_sought_goroutine = 1;
	u->go_thread = u->go_candidates = 0;
	__builtin_memset(&u->snapshot.goroutine, 0, sizeof(struct goroutine));
	scratch = s;
	/* C code uses the register for other things, and then the thread's variable is left. */
	g = u->snapshot.regs[WORD_OF_GOROUTINE];
	if (!tl_may_be_pointer(g) || !tl_try_go_thread(s, g))
		bpf_loop(tl_read_thread_words(u, THREAD_POINTER(tl_walked_task())), tl_try_thread_word,
			 &scratch, 0);
	if (u->go_thread)
		bpf_loop(GO_M_WORDS - FIRST_CURG_WORD, tl_try_running_goroutine, &scratch, 0);
	return 0;
}

/* asmcgocall has saved the goroutine and the depth of its stack, or zero and a stack pointer. */
TL_INLINE u32 tl_leave_cgo_call(struct unwind_state *u, u64 slot)
{
	u64 *saved = u->m, g, depth;

	if (u->sp_is_bound)
		return ENDING_SWITCHED_STACKS;
	if (bpf_probe_read_user(saved, 16, (void *)(u->sp + slot)))
		return ENDING_UNREADABLE;
	g = saved[CGO_SAVED_G];
	depth = saved[1 - CGO_SAVED_G];
	if (g && g != u->snapshot.goroutine.address)
		return ENDING_SWITCHED_STACKS;
	u->sp = g ? u->snapshot.goroutine.high - depth : depth;
	return ENDING_NOT_YET;
}

/* Moves the frame in hand to the stack on which its rule holds, or says why the walk ends. */
TL_API u64 tl_switch_stacks(struct scratch *s)
{
	struct goroutine *goroutine;
	struct unwind_state *u;
	u64 crossing, slot;

	if (!s)
		return ENDING_LOST;
	u = &s->unwind;
	goroutine = &u->snapshot.goroutine;
	crossing = RULE_CROSSING(u->rule);
	slot = (u->rule >> RULE_CROSSING_SLOT_SHIFT) * 8;
	if (crossing == CROSSING_CGO_CALL)
		return tl_leave_cgo_call(u, slot);
	if (!goroutine->address || u->is_scheduling)
		return ENDING_SWITCHED_STACKS;
	if (crossing == CROSSING_CGO_CALLBACK) {
		if (!tl_is_on_goroutine(u, u->sp))
			return ENDING_NOT_YET;
		u->sp = u->system_sp;
		if (bpf_probe_read_user(&u->system_sp, 8, (void *)(u->sp + slot)))
			return ENDING_UNREADABLE;
	} else if (tl_is_on_goroutine(u, u->sp)) {
		return crossing == CROSSING_SUSPENDED ? ENDING_SWITCHED_STACKS : ENDING_NOT_YET;
	} else if (crossing == CROSSING_NOT_YET || !tl_is_on_goroutine(u, goroutine->sp)) {
		return ENDING_SWITCHED_STACKS;
	} else {
		u->sp = goroutine->sp;
	}
	if (crossing == CROSSING_SUSPENDED) {
		u->lr = goroutine->ip;
		u->interrupted = 1;
	}
	u->sp_is_bound = 0;
	return ENDING_NOT_YET;
}
