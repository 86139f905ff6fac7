/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Walks a thread's Python frames, an activation at a time. The engine's language/cpython/outside.rs
 * must come to the same words for a thread that is off its CPU.
 */
#pragma once

#include "codes.h"
#include "threads.h"

/* Past a stack's limit, frames are still followed to the end of their activation. */
#define MAX_PYTHON_STEPS (1 << 18)
#define MAX_BYTECODE (1 << 28)
TL_SHARE(u64, MAX_BYTECODE);

#define POINTER_TAG 3
#define OWNED_BY_GENERATOR 1
#define OWNED_BY_C_STACK 3
TL_SHARE(u32, MAX_PYTHON_STEPS);
TL_SHARE(u64, POINTER_TAG);
TL_SHARE(u8, OWNED_BY_GENERATOR);
TL_SHARE(u8, OWNED_BY_C_STACK);

/* From 3.11 on, a frame's callers mostly lie just below it. Returns its offset in the window, or -1. */
TL_INLINE u64 tl_read_python_frame(struct python_state *p, struct python_layout *layout)
{
	u64 end = p->frame + layout->frame_size, start = p->frame, size;

	if (p->frame >= p->window_start && end <= p->window_start + p->window_size && end > p->frame)
		return p->frame - p->window_start;
	if (layout->minor >= FIRST_MARKED_MINOR)
		start = end - PYTHON_WINDOW > (start & -STACK_PAGE) ? end - PYTHON_WINDOW : start & -STACK_PAGE;
	size = end - start;
	barrier_var(size);
	p->window_size = 0;
	if (size > PYTHON_WINDOW || tl_read_python(p->window, size, start))
		return -1;
	p->window_start = start;
	p->window_size = size;
	return p->frame - start;
}

/* Lets the native walk come up to the frame that holds this address. */
TL_INLINE void tl_end_activation(struct unwind_state *u, u64 marker)
{
	if (u->definition.record == RECORD_SNAPSHOT_FRAMES) {
		tl_push_word(u, PYTHON_NOTE | marker << PYTHON_MARKER_SHIFT | NOTE_MARKER);
	} else if (u->python.places_frames) {
		u->python.marker = marker;
		u->phase = PHASE_NATIVE;
	}
}

/* In 3.11, an activation's frames end where those of the one around it begin. Returns 0 on success. */
TL_INLINE long tl_enter_cframe(struct python_state *p)
{
	p->is_entering = p->boundary = p->prefix[2] = 0;
	if (p->outer_cframe && tl_read_python(p->prefix, 24, p->outer_cframe))
		return -1;
	if (p->outer_cframe)
		p->boundary = p->prefix[1];
	p->next_cframe = p->outer_cframe;
	p->outer_cframe = p->prefix[2];
	return 0;
}

/* For a frame from before 3.11. */
TL_INLINE bool tl_is_suspended(struct python_state *p, struct python_layout *layout, u64 at)
{
	if (layout->minor == 9)
		return PYTHON_FIELD(u64, p->window, at + layout->frame_owner);
	return PYTHON_FIELD(s32, p->window, at + layout->frame_owner) >= 0;
}

/* Notes the frame at an offset in the window, unless it has not begun to run. */
TL_INLINE void tl_note_python_frame(struct scratch *s, u64 at)
{
	struct unwind_state *u = &s->unwind;
	struct python_state *p = &u->python;
	struct python_layout *layout = &u->languages.python.layout;
	u64 code = PYTHON_FIELD(u64, p->window, at + layout->frame_code) & ~POINTER_TAG;
	u64 size = layout->code_size;
	s64 offset;

	if (code != p->code) {
		barrier_var(size);
		p->code = code;
		if (size > PYTHON_OBJECT || tl_read_python(p->object, size, code) || !tl_is_code(p, &u->languages.python))
			return tl_abandon_python(u, NOTE_UNREADABLE);
		p->code_id = tl_identify_code(s) & ~PYTHON_NOTE & ~(PYTHON_NOTE >> 1);
		if (!p->code_id)
			return tl_abandon_python(u, NOTE_UNREADABLE);
		if (!tl_has_seen_code(p, false))
			tl_start_sending_code(s);
	}
	if (layout->minor < FIRST_MARKED_MINOR) {
		offset = PYTHON_FIELD(s32, p->window, at + layout->frame_position);
		if (p->steps > 1 && tl_is_suspended(p, layout, at)) {
			/* 3.9 does not link such a generator to the frame that threw. */
			if (!p->frame)
				return tl_abandon_python(u, NOTE_UNREADABLE);
			tl_push_word(u, PYTHON_NOTE | NOTE_DELEGATING);
		}
	} else {
		u64 copy = PYTHON_FIELD(u32, p->window, at + layout->frame_copy);

		p->prefix[0] = code + layout->code_size;
		if (layout->code_copies && copy &&
		    tl_read_python(p->prefix, 8, PYTHON_FIELD(u64, p->object, layout->code_copies) + 8 + copy * 8))
			return tl_abandon_python(u, NOTE_UNREADABLE);
		offset = (s64)(PYTHON_FIELD(u64, p->window, at + layout->frame_position) - p->prefix[0]) >> 1;
		/* A thread that resumes a generator has yet to move it to its own copy. */
		if (offset < -1 || offset >= (s64)PYTHON_FIELD(u64, p->object, layout->object_type + 8))
			return tl_abandon_python(u, NOTE_UNREADABLE);
		if (offset < PYTHON_FIELD(s32, p->object, layout->code_first_traceable) &&
		    PYTHON_FIELD(u8, p->window, at + layout->frame_owner) != OWNED_BY_GENERATOR)
			return;
	}
	if (offset < -1 || offset >= MAX_BYTECODE)
		return tl_abandon_python(u, NOTE_CORRUPT);
	tl_push_word(u, PYTHON_WORD | (p->code_id + offset + 1));
	p->frames_left--;
}

/* Takes one step along the chain of frames. */
TL_API u64 tl_walk_python(struct scratch *s)
{
	struct python_layout *layout;
	struct unwind_state *u;
	struct python_state *p;
	u64 frame, at;

	if (!s)
		return 0;
	u = &s->unwind;
	p = &u->python;
	layout = &u->languages.python.layout;
	frame = p->frame;
	if (++p->steps > MAX_PYTHON_STEPS) {
		tl_abandon_python(u, NOTE_UNREADABLE);
		return 0;
	}
	if (p->cframe && p->is_entering && tl_enter_cframe(p)) {
		tl_abandon_python(u, NOTE_UNREADABLE);
		return 0;
	}
	if (p->cframe && frame == p->boundary) {
		tl_end_activation(u, p->cframe);
		/* The last one is part of the thread's state, and has no frames. */
		p->cframe = p->outer_cframe ? p->next_cframe : 0;
		p->is_entering = 1;
		return 0;
	}
	if (!frame && !p->cframe) {
		if (p->has_subinterpreters)
			u->phase = PHASE_PYTHON_THREAD;
		else
			tl_finish_python(u);
		return 0;
	}
	if (!frame || frame % 8 || frame == p->landmark) {
		tl_abandon_python(u, frame && frame == p->landmark ? NOTE_CORRUPT : NOTE_UNREADABLE);
		return 0;
	}
	if (!(p->steps & (p->steps - 1)))
		p->landmark = frame;
	if ((at = tl_read_python_frame(p, layout)) == -1ULL) {
		tl_abandon_python(u, NOTE_UNREADABLE);
		return 0;
	}
	p->frame = PYTHON_FIELD(u64, p->window, at + layout->frame_previous);
	if (layout->minor > FIRST_MARKED_MINOR &&
	    PYTHON_FIELD(u8, p->window, at + layout->frame_owner) >= OWNED_BY_C_STACK) {
		if (p->frame || layout->minor < FIRST_MINOR_WITH_BASE_FRAME)
			tl_end_activation(u, frame);
	} else if (p->frames_left) {
		tl_note_python_frame(s, at);
	} else if (layout->minor < FIRST_MARKED_MINOR || u->filter == ONLY_PYTHON) {
		tl_finish_python(u);
	}
	return 0;
}

/* Begins with the innermost frame. Returns whether the process has Python. */
TL_API u64 tl_start_python(struct scratch *s)
{
	struct unwind_state *u;
	struct python_state *p;

	if (!s)
		return 0;
	u = &s->unwind;
	p = &u->python;
	if (!tl_start_python_search(s))
		return 0;
	p->places_frames = u->filter == ONLY_ALL && u->definition.record == RECORD_USER_STACK;
	/* One more shows that the stack was cut. */
	p->frames_left = (u->definition.limit ?: DEFAULT_STACK_LIMIT) + 1;
	p->steps = p->landmark = p->file_name = p->file_digest = p->window_size = p->code = 0;
	p->owner = tl_stack_mix(tl_code_owner(), tl_walked_task()->group_leader->start_time);
	tl_push_word(u, PYTHON_NOTE | (u->languages.python.layout.minor < FIRST_MARKED_MINOR ? NOTE_BEGIN_UNMARKED :
											      NOTE_BEGIN));
	return 1;
}
