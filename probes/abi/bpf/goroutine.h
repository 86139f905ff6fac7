/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The id of the event's goroutine. */
#pragma once

#define CAPTURED_GOROUTINE 0x676f6964
TL_SHARE(u64, CAPTURED_GOROUTINE);

/*
 * A `g` has its status just before its id, at this word or the next, according to the release. If
 * it is at the next, this one is a pointer or nil. So a stripped program needs no version either.
 */
#define FIRST_STATUS_WORD 18

TL_INLINE bool tl_is_go_status(u64 word)
{
	return word && word < 0x2000;
}

#define THREADS_WITHOUT_GO 1024

/*
 * In a C program, the search for a `g` takes a fault at each pointer to an absent page. So it is
 * not repeated while a thread's variables stay the same.
 */
struct thread_without_go {
	u64 size, hash; /* of the variables that were searched */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, THREADS_WITHOUT_GO);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct thread_without_go));
} threads_without_go SEC(".maps");

/* Zero if they cannot be read. */
TL_API u64 tl_hash_thread_variables(struct scratch *s, u64 size)
{
	u64 pointer = THREAD_POINTER(tl_walked_task()), hash = tl_stack_mix(tl_code_owner(), pointer);

	if (!s || !size)
		return 0;
	barrier_var(size);
	if (size > THREAD_WORDS * 8 ||
	    bpf_probe_read_user(s->unwind.window, size, (void *)(TLS_IS_BELOW ? pointer - size : pointer)))
		return 0;
#pragma nounroll
	for (u32 i = 0; i < THREAD_WORDS && i < size / 8; i++)
		hash = tl_stack_mix(hash, s->unwind.window[i]);
	return hash | 1;
}

/* The address of the `g` that this thread runs or works for, or 0. */
TL_INLINE u64 tl_own_goroutine(struct scratch *s)
{
	u32 slot = (u32)bpf_get_current_pid_tgid() % THREADS_WITHOUT_GO;
	struct thread_without_go *last = bpf_map_lookup_elem(&threads_without_go, &slot);
	struct unwind_state *u = &s->unwind;
	u64 hash, size, g;

	if (!last || tl_user_registers(s, tl_walked_task()) != ENDING_NOT_YET)
		return 0;
	g = u->snapshot.regs[WORD_OF_GOROUTINE];
	hash = tl_hash_thread_variables(s, last->size);
	u->go_candidates = u->has_sought_goroutine = u->cursor = 0;
	if (hash && hash == last->hash && !(tl_may_be_pointer(g) && tl_try_go_thread(s, g)))
		return 0;
	tl_find_goroutine(s);
	last->size = size = u->go_thread ? 0 : u->cursor;
	last->hash = tl_hash_thread_variables(s, size);
	return u->snapshot.goroutine.address;
}

/* 0 if there is none. */
TL_API u64 tl_goroutine(struct scratch *s)
{
	u64 id = 0, *words, *g;

	if (!s)
		return 0;
	words = s->unwind.m;
	g = (u64 *)tl_own_goroutine(s);
	if (g && !bpf_probe_read_user(words, 24, g + FIRST_STATUS_WORD))
		id = tl_is_go_status(words[0]) ? words[1] : tl_is_go_status(words[1]) ? words[2] : 0;
	tl_capture_word(s, CAPTURE_VALUE, CAPTURED_GOROUTINE, 0, id);
	return id;
}
