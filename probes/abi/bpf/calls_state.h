/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The part of the scratch that return probes use. */
#pragma once

/* How often tl_call_next() may run for one action at one hit. */
#define TL_CALL_ROUNDS 65536
TL_SHARE(s64, TL_CALL_ROUNDS);

/* A call in progress is known by where its frame starts. */
struct call_key {
	u64 position;
	u64 context; /* the goroutine, or which wrapped function */
	u32 process;
	u32 declaration;
	u32 shelf; /* 0, a place in a chain of tail calls, or SHELF_DISPLACED and a hash */
	u32 padding;
};
TL_SHARE_STRUCT(call_key, CallKey);

/* Any other heading is an address. */
enum heading { HEADING_NOWHERE, HEADING_NEXT_ENTRY, HEADING_SAME_CALL, HEADING_IMPORT };
TL_SHARE(u64, HEADING_NOWHERE);

struct call {
	u64 entered;
	u32 visible_pid;
	u32 site;
	u64 entry;
	u64 function; /* as in the hook of that site */
	u64 return_address;
	u64 fingerprint; /* of the registers that a call preserves */
	u64 heading;	 /* where the last jump was going */
	u64 thread;	 /* tl_thread() at the entry, or 0 in a copy that a child inherited */
	u32 chain;	 /* how many probed calls the next return ends */
	u16 unseen;	 /* how many of them are counted as unseen for now */
	u16 abandoned;	 /* or as abandoned */
	u64 present;
	s64 arguments[MAX_ARGUMENTS];
};
TL_SHARE_STRUCT(call, CallRecord);

/* How to tell whether and where an instruction jumps. */
struct jump {
	u8 test, reg, low, high;
	s32 operand;
};
TL_SHARE_STRUCT(jump, PackedJump);

/* A thread's latest system call, of those that calls_syscall.h records. */
struct syscall_entry {
	u64 entered; /* 0 once its exit has been seen */
	u64 number;
	u64 arguments[6];
};

/* What `callers` said of a process, which holds until CELL_CALLERS_CHANGED moves on. */
struct known_caller {
	u64 changes, forked;
	u32 process, parent;
};

struct calls_state {
	u32 roles;  /* those still to be played at this hit */
	u32 ending; /* calls of the chain that are still to be reported */
	u64 rewind; /* how far this probe is past its function's entry */
	struct jump jump;
	u64 return_address, fingerprint, frame_start;
	u64 rewound, ip, sp, lr; /* the real registers, while an action sees the entry's */
	struct known_caller caller;
	struct call_key key;
	struct call call;
	struct syscall_entry syscall;
};
