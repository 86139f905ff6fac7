/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Finds the state of this thread in the interpreter's lists. It need not hold the GIL. */
#pragma once

#define CACHED_THREADS 4096
#define MAX_PYTHON_THREADS 32768
#define FIRST_MARKED_MINOR 11
#define FIRST_MINOR_WITHOUT_CFRAMES 13
/* Its chains end at a frame in the thread's state, whose address follows that of the current one. */
#define FIRST_MINOR_WITH_BASE_FRAME 15
TL_SHARE(usize, MAX_PYTHON_THREADS);
TL_SHARE(u16, FIRST_MARKED_MINOR);
TL_SHARE(u16, FIRST_MINOR_WITHOUT_CFRAMES);
TL_SHARE(u16, FIRST_MINOR_WITH_BASE_FRAME);

/* Words of a thread's state. */
#define THREAD_NEXT 1
#define THREAD_INTERPRETER 2

/* A hint for each thread id, which is checked at every use. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CACHED_THREADS);
	__type(key, u32);
	__type(value, u64);
} python_threads SEC(".maps");

TL_INLINE u64 *tl_cached_python_thread(void)
{
	u32 slot = (u32)bpf_get_current_pid_tgid() % CACHED_THREADS;

	return bpf_map_lookup_elem(&python_threads, &slot);
}

/*
 * Takes up the frames of a thread's state, if it is this thread's and has any: a state that is
 * being made for another thread has its maker's id at first. Returns -1 if it cannot be read.
 */
TL_API u64 tl_try_python_thread(struct scratch *s, u64 thread)
{
	struct python_layout *layout;
	struct python_state *p;
	u64 size, frame;

	if (!s)
		return -1;
	p = &s->unwind.python;
	layout = &s->unwind.languages.python.layout;
	size = layout->thread_id + 8;
	barrier_var(size);
	p->code = 0;
	if (size > PYTHON_OBJECT || tl_read_python(p->object, size, thread))
		return -1;
	/* The id is the C library's descriptor, which is at the thread pointer or just below it. */
	if (THREAD_POINTER(tl_walked_task()) - PYTHON_FIELD(u64, p->object, layout->thread_id) >= STACK_PAGE ||
	    p->object[THREAD_INTERPRETER] != p->interpreter)
		return 0;
	frame = PYTHON_FIELD(u64, p->object, layout->thread_frame);
	p->cframe = 0;
	if (frame && layout->minor >= FIRST_MARKED_MINOR && layout->minor < FIRST_MINOR_WITHOUT_CFRAMES) {
		if (tl_read_python(p->prefix, 24, frame))
			return -1;
		if (layout->minor == FIRST_MARKED_MINOR) {
			p->cframe = frame;
			p->outer_cframe = p->prefix[2];
		}
		frame = p->prefix[layout->minor == FIRST_MARKED_MINOR];
	}
	if (layout->minor >= FIRST_MINOR_WITH_BASE_FRAME &&
	    frame == PYTHON_FIELD(u64, p->object, layout->thread_frame + 8))
		return 0;
	p->frame = frame;
	p->is_entering = 1;
	return frame != 0;
}

/* Returns whether the interpreter is where user space has said. */
TL_INLINE bool tl_start_python_search(struct scratch *s)
{
	struct unwind_state *u = &s->unwind;
	struct python_state *p = &u->python;
	u64 *cached = tl_cached_python_thread();

	if (!cached || tl_read_python(p->prefix, 16, u->languages.python.interpreters))
		return false;
	p->interpreter = p->prefix[0];
	p->has_subinterpreters = p->prefix[0] != p->prefix[1];
	p->thread = p->threads_tried = 0;
	u->phase = PHASE_PYTHON_THREAD;
	if (!p->has_subinterpreters && *cached && tl_try_python_thread(s, *cached) == 1)
		u->phase = PHASE_PYTHON_FRAMES;
	return true;
}

/* Looks at one more thread. `thread` is zero at an interpreter's start, and one at its end. */
TL_API u64 tl_search_python_threads(struct scratch *s)
{
	u64 *cached = tl_cached_python_thread(), outcome;
	struct python_layout *layout;
	struct unwind_state *u;
	struct python_state *p;

	if (!s || !cached)
		return 0;
	u = &s->unwind;
	p = &u->python;
	layout = &u->languages.python.layout;
	if (!p->interpreter) {
		tl_finish_python(u);
	} else if (++p->threads_tried > MAX_PYTHON_THREADS) {
		tl_abandon_python(u, NOTE_CORRUPT);
	} else if (p->thread == 1) {
		p->thread = 0;
		if (tl_read_python(&p->interpreter, 8, p->interpreter + layout->interpreter_next))
			tl_abandon_python(u, NOTE_UNREADABLE);
	} else if (!p->thread) {
		if (tl_read_python(&p->thread, 8, p->interpreter + layout->interpreter_threads))
			tl_abandon_python(u, NOTE_UNREADABLE);
		p->thread = p->thread ?: 1;
	} else if ((outcome = tl_try_python_thread(s, p->thread)) == -1ULL) {
		tl_abandon_python(u, NOTE_UNREADABLE);
	} else {
		if (outcome) {
			*cached = p->thread;
			u->phase = PHASE_PYTHON_FRAMES;
		}
		p->thread = p->object[THREAD_NEXT] ?: 1;
	}
	return 0;
}
