/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The Python walker's part of the scratch, and its records. */
#pragma once

/*
 * Among a stack's locations, a word with the top bit is Python's. It is a frame: the id of a code
 * object plus an offset in its bytecode. Or it is a note, with its kind in the lowest byte.
 *
 * An activation is one call of the interpreter's loop, with the frames that it runs. They come
 * ahead of the native frames that lead up to that call, and a note follows the call's own frame:
 *
 *   BEGIN  price  access ... _PyEval_EvalFrameDefault PLACED  total checkout  sorted ... PLACED
 */
#define PYTHON_WORD (1ULL << 63)
#define PYTHON_NOTE (3ULL << 62)
#define PYTHON_MARKER_SHIFT 8
TL_SHARE(u64, PYTHON_WORD);
TL_SHARE(u64, PYTHON_NOTE);
TL_SHARE(u32, PYTHON_MARKER_SHIFT);

enum python_note {
	NOTE_BEGIN,
	NOTE_BEGIN_UNMARKED, /* before 3.11: all frames come first, and each has a call to itself */
	NOTE_DELEGATING,     /* then, the next frame has none: it is a generator that passes on a throw */
	NOTE_PLACED,
	NOTE_MARKER, /* in a snapshot: ends an activation, with an address in its native frame */
	NOTE_UNREADABLE,
	NOTE_CORRUPT,
};
TL_SHARE_ENUM(u8, python_note, PythonNote);

/* Where a version of CPython keeps what. Each is an offset in the struct that its name starts with. */
struct python_layout {
	u16 minor;
	u16 interpreter_next, interpreter_threads;
	u16 thread_id, thread_frame;
	u16 frame_previous, frame_code, frame_position, frame_size;
	u16 frame_owner; /* before 3.11, the top of its values, which is unset while it runs */
	u16 frame_copy, code_copies; /* zero unless threads have their own copies of bytecode */
	u16 object_type;	     /* the object's length follows it */
	u16 code_texts[3];	     /* by `enum python_part` */
	u16 code_first_line, code_version, code_first_traceable, code_size;
	u16 text_kind_bit; /* counted from the start of a string's state */
	u16 text_ascii_size, text_compact_size;
	u16 padding;
};
TL_SHARE_STRUCT(python_layout, PythonLayout);

struct python_runtime {
	u64 interpreters; /* the address of the list's head, which the main interpreter follows */
	u64 code_type;	  /* where `PyCode_Type` is likely to be */
	u64 bias;	  /* what was added to the addresses of the interpreter's file */
	u64 image_start, image_size; /* what is mapped of that file */
	u64 file;		     /* user space's number for it */
	struct python_layout layout;
};
TL_SHARE_STRUCT(python_runtime, PythonRuntime);

enum python_part { PART_NAME, PART_FILE, PART_LINES };
TL_SHARE_ALL(usize, python_part);

#define PYTHON_PARTS 3
#define PYTHON_CHUNK 2048
#define MAX_PYTHON_NAME 65536
#define MAX_PYTHON_LINES (4 << 20)
TL_SHARE(usize, PYTHON_PARTS);
TL_SHARE(u64, MAX_PYTHON_NAME);
TL_SHARE(u64, MAX_PYTHON_LINES);

/* A piece of one of a code object's texts. */
struct python_text {
	u32 record, claim;
	u64 id;
	u32 offset;
	u16 part, width; /* of a character */
	u8 bytes[PYTHON_CHUNK];
};
TL_SHARE_HEADER(python_text, PythonText, bytes);

/* Follows a code object's texts. */
struct python_code {
	u32 record, claim;
	u64 id, file;
	/* Of those that are part of that file, and were not sent: their pages may never be touched. */
	u64 addresses[PYTHON_PARTS];
	u32 first_line, padding;
	struct python_layout layout;
};
TL_SHARE_STRUCT(python_code, PythonCode);

#define PYTHON_WINDOW 2048
#define PYTHON_OBJECT 256

struct python_state {
	u64 interpreter, thread; /* where the search for the thread's state has come to */
	u64 frame;		 /* the next one */
	u64 cframe, next_cframe, outer_cframe; /* in 3.11: the activation's, and the two around it */
	u64 boundary;		 /* in 3.11: the first frame of the next activation */
	u64 marker;		 /* an address in the native frame of the activation that has ended */
	u64 landmark;		 /* a frame that comes again if the chain is a circle */
	u64 owner;
	u32 steps, frames_left, threads_tried, is_entering;
	u32 has_subinterpreters, places_frames;

	u64 code, code_id; /* `object` holds the former */
	u64 file_name, file_digest;
	u64 text_address, text_left, digest_at;
	u64 window_start, window_size;
	u64 window[PYTHON_WINDOW / 8];
	u64 object[PYTHON_OBJECT / 8];
	u64 prefix[PYTHON_OBJECT / 8];
	struct python_code description;
	struct python_text text;
};
