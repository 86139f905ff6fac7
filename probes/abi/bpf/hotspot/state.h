/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The Java walker's part of the scratch, and what user space publishes for it. */
#pragma once

struct java_runtime {
	u64 code_start, code_size; /* of the code cache */
	u64 serial;		   /* never that of another JVM */
};
TL_SHARE_STRUCT(java_runtime, JavaRuntime);

enum java_role { JAVA_RETURN_ADDRESS, JAVA_INTERRUPTED, JAVA_METHOD };
TL_SHARE_ALL(u32, java_role);

struct java_key {
	u64 address;
	u32 serial, role;
};
TL_SHARE_STRUCT(java_key, JavaKey);

enum java_kind {
	JAVA_COMPILED,
	JAVA_STUB,
	JAVA_INTERPRETED, /* the frame holds its method, which has a place of its own */
	JAVA_DEOPTIMIZED, /* the frame holds its true address, at `start` from the stack pointer */
};
TL_SHARE_ALL(u32, java_kind);

/* A word of the JVM's memory, which keeps its value for as long as a place means the same. */
struct java_guard {
	u64 address, value;
};
TL_SHARE_STRUCT(java_guard, JavaGuard);

#define JAVA_GUARDS 8
#define MAX_JAVA_PLACES 65536
TL_SHARE(usize, JAVA_GUARDS);
TL_SHARE(usize, MAX_JAVA_PLACES);

/* What an address in the code cache means, or a method. */
struct java_place {
	struct java_key key;
	u64 location; /* of a method: that of its first bytecode */
	u64 rule;
	u64 start, size; /* of a method's bytecode */
	u32 kind, guard_count;
	struct java_guard guards[JAVA_GUARDS];
};
TL_SHARE_STRUCT(java_place, JavaPlace);

/* How far below its frame pointer an interpreted frame keeps these, on x86-64. */
#define JAVA_CALLER_SP_DEPTH 8
#define JAVA_METHOD_DEPTH 24
#define JAVA_BYTECODE_DEPTH 64
#define JAVA_FIXED_FRAME 72
TL_SHARE(u64, JAVA_CALLER_SP_DEPTH);
TL_SHARE(u64, JAVA_METHOD_DEPTH);
TL_SHARE(u64, JAVA_BYTECODE_DEPTH);
TL_SHARE(u64, JAVA_FIXED_FRAME);

struct java_state {
	u32 is_found; /* the location and the rule in hand are a place's */
	u32 is_method, frames_left, padding;
	u64 caller_sp;
	struct java_place place;
};
