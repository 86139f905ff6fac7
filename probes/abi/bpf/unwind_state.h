/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The unwinder's part of the scratch, and its records. */
#pragma once

#include "languages_state.h"

enum stack_mode { MODE_AUTO, MODE_DWARF, MODE_FP, MODE_KERNEL };
TL_SHARE_ALL(u64, stack_mode);

/* Why a walk stopped. Some of these only user space finds, and may put in a rule. */
enum ending {
	ENDING_COMPLETE,
	ENDING_LIMIT,
	ENDING_NO_TABLES,
	ENDING_NO_FRAME_POINTER,
	ENDING_UNREADABLE,
	ENDING_NOT_ASCENDING,
	ENDING_MAY_HAVE_SKIPPED,
	ENDING_SWITCHED_STACKS,
	ENDING_NOT_CODE,
	ENDING_BAD_TABLES,
	ENDING_FILE_GONE,
	ENDING_LOST,
	ENDING_KERNEL_LIMIT,
	ENDING_UNSUPPORTED,
	ENDING_OVER_BUDGET,
	ENDING_UNPROVEN_FRAME,
	ENDING_RUNTIME_UNREADABLE,
	ENDING_RUNTIME_CORRUPT,
	ENDING_RUNTIME_UNKNOWN,
	ENDING_RESTLESS,
	/* These never leave the kernel. */
	ENDING_NOT_YET = 64,
	ENDING_NEEDS_SNAPSHOT,
	ENDING_NEEDS_GOROUTINE,
};
TL_SHARE_ALL(u32, ending);

enum stack_record {
	RECORD_USER_STACK,
	RECORD_KERNEL_STACK,
	RECORD_PIECE,
	RECORD_CODE_HASH,
	RECORD_SNAPSHOT,
	RECORD_KEPT_STACK,
	RECORD_ZERO_PIECE,
	RECORD_RANGE,
	RECORD_SNAPSHOT_FRAMES,
	RECORD_PYTHON_TEXT,
	RECORD_PYTHON_CODE,
};
TL_SHARE_ALL(u32, stack_record);

/* What the next step of a walk does. */
enum phase { PHASE_NATIVE, PHASE_PYTHON_FRAMES, PHASE_PYTHON_THREAD, PHASE_PYTHON_CODE, PHASE_DONE };

#define DEFAULT_STACK_LIMIT 1000
#define MAX_STACK_LIMIT 100000
#define LOST_STACK 0 /* the id of a stack that found the ring full */
#define PROVISIONAL_STACK (1ULL << 63) /* set in the id of a snapshot */
TL_SHARE(usize, DEFAULT_STACK_LIMIT);
TL_SHARE(u32, MAX_STACK_LIMIT);
TL_SHARE(u64, LOST_STACK);
TL_SHARE(u64, PROVISIONAL_STACK);

#define SEGMENT_FRAMES 256
#define STACK_PAGE 4096
#define WINDOW_SIZE 8192
#define PIECE_SIZE 512
#define REMEMBERED_PIECES 256
#define SNAPSHOT_CODE 128
#define MAX_HIJACKS 64
#define GO_M_WORDS 32
TL_SHARE(usize, MAX_HIJACKS);
TL_SHARE(usize, GO_M_WORDS);
TL_SHARE(usize, SEGMENT_FRAMES);
TL_SHARE(usize, PIECE_SIZE);
TL_SHARE(usize, REMEMBERED_PIECES);

/*
 * What an id stands for. A deep stack is a chain of these, innermost frames first. Those that come
 * ahead of a snapshot have its id, and the Python frames that its copy of the stack lacks.
 */
struct definition {
	u32 record, count;
	u64 id;
	u64 previous; /* of a kernel stack: the link register at a function's entry */
	u32 ending;   /* of a kernel stack: the origin */
	u32 limit;
	u32 request, claim;
	u64 frames[SEGMENT_FRAMES];
};
TL_SHARE_HEADER(definition, Definition, frames);

/* An id that an action has stored in a map. */
struct kept_stack {
	u32 record, padding;
	u64 id;
};
TL_SHARE_STRUCT(kept_stack, KeptStack);

/* A return address that the kernel replaced with its trampoline. */
struct hijack {
	u64 frame; /* the caller's stack pointer */
	u64 address;
};

/* Follows the pieces of one of a snapshot's stretches of memory. */
struct stack_range {
	u32 record, claim;
	u64 start, end;
	u64 index; /* zero begins a new snapshot */
};
TL_SHARE_STRUCT(stack_range, StackRange);

/* The goroutine that a thread runs or works for. */
struct goroutine {
	u64 address;   /* of its `g`, or zero if there is none */
	u64 low, high; /* of its stack */
	u64 sp, ip;    /* where it last left that stack */
	u64 system_sp; /* where the thread last left its own */
};
TL_SHARE_STRUCT(goroutine, Goroutine);

/* The start of Go's `g`, which the compiler and the linker count on too. */
struct go_g {
	u64 low, high, unused[4], m;
	u64 sp, ip, own_address; /* `sched` */
};
TL_SHARE_STRUCT(go_g, GoG);

/* The start of libgcc's `stack_segment`. */
struct split_segment {
	u64 previous, next, size, old_stack;
};

/* Follows the ranges of a stack that user space is to walk. */
struct snapshot {
	u32 record, claim;
	u64 id, nsecs, generation;
	u64 start_stack; /* tells one exec of a process from the next */
	u32 pid, mode, limit, has_returned;
	u32 request, padding;
	struct goroutine goroutine;
	u64 regs[34];
	u8 code[SNAPSHOT_CODE]; /* from the instruction pointer on */
	u32 code_size, hijack_count;
	u64 perf_map_mark; /* see space_perf_maps.h */
	u64 trampoline;
	struct hijack hijacks[MAX_HIJACKS];
};
TL_SHARE_HEADER(snapshot, StackSnapshot, hijacks);

struct unwind_state {
	/* The frame in hand. */
	u64 ip, sp, fp, lr;
	u64 location, rule;
	u64 callee_sp;
	u32 interrupted; /* ip is no return address */
	u32 sp_is_bound; /* sp is only known to be no lower than this */
	u32 sp_is_from_record; /* so arguments may lie between sp and the frame */
	u32 is_scheduling; /* Go is on its way to another goroutine than the frames' */
	u32 has_sought_goroutine;
	u32 may_have_skipped;
	u32 unreadable;
	u32 stack_has_holes; /* so it is read a page at a time */
	u32 ending;
	u32 frames_left;
	u32 code_hashes_left;
	u32 phase, filter, has_python;
	u64 hash;

	/* The part of the stack that `window` holds. */
	u64 window_start, window_size;

	/* The last answer, for a second request at the same hit. */
	u64 last_request, last_id;

	u64 cursor, cursor_end, holes, most_holes;
	u64 snapshots, last_wake;
	struct stack_range range;
	u64 range_starts[3];
	u64 segment_start, segment_size, segment_bytes;
	struct split_segment segment;

	u64 go_thread, go_candidates; /* the address of the `m` */
	u64 system_sp, system_high;
	struct go_g g;
	u64 m[GO_M_WORDS];

	struct languages languages;
	struct python_state python;
	struct java_state java;

	struct definition definition;
	struct snapshot snapshot;
	u64 window[WINDOW_SIZE / 8];
	/* Hashes of the pieces that user space holds for this scratch, by address. */
	u64 sent[REMEMBERED_PIECES];
};
