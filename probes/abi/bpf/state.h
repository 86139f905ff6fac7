/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The types and maps that every part of the runtime shares. */
#pragma once

#include "kernel.h"
#include "share.h"

/*
 * Each function of the first two kinds that returns 64 bits is a variant of `RuntimeCall` in Rust, if
 * generated code can supply its parameters.
 */
/* Verified once, on its own. Takes scalars and the scratch, which it must check for null. */
#define TL_API __noinline
/* Verified at every call, so it may take the context, maps and any pointer. */
#define TL_HIDDEN __hidden __noinline
#define TL_INLINE static __always_inline
#define TL_KERNEL_STRUCT __attribute__((preserve_access_index))

#define MAX_ARGUMENTS 16 /* of an action, a return probe's result included */
#define MAX_SLOTS 1024 /* the 64-bit variables of generated code */
#define MAX_SITES 131072
#define MAX_REGISTERS 64 /* a power of two, for masking */
#define CAPTURE_ROOM 32768 /* what an event's captures may fill before the last one starts */
#define MAX_CAPTURE 32768
TL_SHARE(usize, MAX_ARGUMENTS);
TL_SHARE(usize, MAX_SLOTS);
TL_SHARE(u32, MAX_SITES);
TL_SHARE(usize, CAPTURE_ROOM);
TL_SHARE(usize, MAX_CAPTURE);

/* Registers are numbered in the order of pt_regs. */
#if defined(__TARGET_ARCH_x86)
#define REGISTER_COUNT 21
#define REG_FP 4
#define REG_IP 16
#define REG_SP 19
#elif defined(__TARGET_ARCH_arm64)
#define REGISTER_COUNT 34
#define REG_FP 29
#define REG_LR 30
#define REG_SP 31
#define REG_IP 32
#endif

enum tag { TAG_NIL, TAG_BOOLEAN, TAG_INTEGER, TAG_STRING, TAG_STACK, TAG_TUPLE };
TL_SHARE_ENUM(u8, tag, Tag);

/* What the scratch's registers hold. */
enum origin {
	ORIGIN_UPROBE,		 /* user registers, at the probed instruction */
	ORIGIN_USER_TRAMPOLINE,	 /* user registers, just after a return */
	ORIGIN_SAMPLE,		 /* the interrupted registers, user or kernel */
	ORIGIN_KPROBE,		 /* kernel registers, at the probed instruction */
	ORIGIN_KERNEL_RETURN,	 /* kernel registers, just after a return */
	ORIGIN_KERNEL_ARGUMENTS, /* only what locations need: fentry, fexit, tracepoints */
};
TL_SHARE_ALL(u32, origin);

enum location_kind { AT_NOWHERE, AT_CONSTANT, AT_REGISTER, AT_MEMORY, AT_DYNAMIC_FIELD };
TL_SHARE_ENUM(u8, location_kind, LocationKind);

/* Where a parameter is at a hit. */
struct location {
	u8 kind, register_;
	u8 bytes, signed_; /* the value is narrowed to 1, 2, 4 or 8 bytes */
	u8 scale, index;   /* a memory address also adds register `index` times `scale` */
	u16 padding;
	s64 offset;
};
TL_SHARE_STRUCT(location, Location);

/* What one declaration does at one site. */
struct hook {
	u32 function; /* an index into the declaration's functions */
	u16 roles;
	u8 parameter_count;
	u8 first_in_row; /* from this parameter on, all are whole words in a row in memory */
	u64 name, spec; /* the string ids of what func() and probe_name() give */
	s64 call[2];
	struct location result;
	struct location parameters[MAX_ARGUMENTS];
};
TL_SHARE_STRUCT(hook, Hook);

/* An action with loops may send its event in parts; see loops.h. */
enum event_form {
	EVENT_WHOLE,
	EVENT_FIRST_PART,
	EVENT_PART,
	EVENT_LAST_PART,
	EVENT_WITHDRAWN, /* the parts so far are not needed */
	EVENT_OVERRUN,	 /* likewise, and the hit is lost; the log is the id of the loop's line */
};
TL_SHARE_ALL(u16, event_form);

/* Its captures follow. */
struct event {
	u64 nsecs, entry_nsecs, walltime, cgroup;
	u32 declaration, function;
	u32 pid, tid, ppid, uid, cpu;
	u32 effects_done;
	u32 present; /* a bit for each argument that could be had */
	u32 capture_bytes;
	u32 repeated_bytes; /* at the start of the captures, which earlier parts have covered */
	u16 form;
	u16 claim; /* the same in all parts of an event, and in no other event's meanwhile */
	char comm[16];
	s64 arguments[MAX_ARGUMENTS];
};
TL_SHARE_STRUCT(event, EventHeader);

enum capture_kind {
	CAPTURE_BYTES = 1,
	CAPTURE_STRING,
	CAPTURE_REGISTERS,
	CAPTURE_STACK,
	CAPTURE_MAP_ENTRY,
	CAPTURE_INCREMENT,
	CAPTURE_THREAD_WRITE,
	CAPTURE_VALUE, /* any other value of the event's instant, such as the current task */
};
TL_SHARE_ENUM(u16, capture_kind, CaptureKind);

struct capture {
	u16 kind, flags;
	u32 length;
	u64 key[2]; /* what was asked for, such as an address and a size */
	u8 bytes[]; /* padded to a multiple of 8 */
};
TL_SHARE_HEADER(capture, CaptureHeader, bytes);

/*
 * Most of what a loop captures is integers, so one that was readable takes just two words. The
 * first has the address above a byte with this flag and the size. The second is the value.
 */
#define SHORT_CAPTURE 0x80
#define SHORT_CAPTURE_SIZE 0x0f
TL_SHARE(u8, SHORT_CAPTURE);
TL_SHARE(u8, SHORT_CAPTURE_SIZE);

enum overflow { OVERFLOWED_LOG = 1, OVERFLOWED_RING };

/* Offsets from s->counters. */
enum count {
	COUNT_HITS,
	COUNT_LOST, /* events that found the ring or their captures full */
	COUNT_CUT_STRINGS,
	COUNT_UNREADABLE_MEMORY,
	COUNT_UNSEEN_RETURNS,
	COUNT_OVERSIZED, /* those of the lost events whose captures were full */
	COUNT_NSECS,	 /* the time in the action, estimated from a sample of the hits */
	COUNT_LOST_SIGNS, /* uses of an untyped argument that looks like a negative int */
};
TL_SHARE_ENUM(u32, count, Count);

/* Counters that belong to no declaration. */
#define FIXED_COUNTERS 32
TL_SHARE(u32, FIXED_COUNTERS);

enum fixed_counter {
	COUNTER_LOST_STACKS = 1,
};
TL_SHARE_ENUM(u32, fixed_counter, FixedCounter);

#include "calls_state.h"
#include "loops_state.h"
#include "store_state.h"
#include "text_state.h"
#include "unwind_state.h"

/* One hit's working memory, its own from tl_claim() to the end of tl_hit(). Nothing clears it. */
struct scratch {
	/* Generated code addresses these four directly. */
	u64 actions; /* a bit for each of the program's actions that this site has */
	u64 send;
	u64 resume; /* which loop is to run its next iteration, from 1 */
	u64 slots[MAX_SLOTS];

	/* Set for each hit. */
	u64 serial; /* differs between hits that use this scratch, so it can validate a cache */
	u64 task;   /* the address of the task that was hit */
	u32 claim;  /* the index of this scratch */
	u32 site;
	u32 origin;
	u32 argument_count; /* of an fentry or fexit program */
	u32 timing_weight;  /* see timing.h; 0 if this hit is not timed */
	u32 timed_counters; /* those of the action that is being timed, or 0 */
	u32 task_facts; /* which of the event's facts have been read; see context.h */
	u64 timed_since, timed_hits;
	u64 regs[MAX_REGISTERS];

	/* Set for each action. */
	u32 counters;
	u32 round; /* how often tl_call_next() has run for it */
	u32 arguments_ready;
	u32 overflowed; /* a capture did not fit, so the event cannot be sent */
	u64 function_name, function_spec;

	struct calls_state calls;
	struct loops_state loops;
	struct store_state store;
	struct text_state text;
	struct unwind_state unwind;

	struct event event;
	u8 captures[CAPTURE_ROOM + sizeof(struct capture) + MAX_CAPTURE + 64];
};

#define SCRATCH_ACTIONS_OFFSET __builtin_offsetof(struct scratch, actions)
#define SCRATCH_SEND_OFFSET __builtin_offsetof(struct scratch, send)
#define SCRATCH_RESUME_OFFSET __builtin_offsetof(struct scratch, resume)
#define SCRATCH_SLOTS_OFFSET __builtin_offsetof(struct scratch, slots)
TL_SHARE(s16, SCRATCH_ACTIONS_OFFSET);
TL_SHARE(s16, SCRATCH_SEND_OFFSET);
TL_SHARE(s16, SCRATCH_RESUME_OFFSET);
TL_SHARE(s16, SCRATCH_SLOTS_OFFSET);

/* Fixed when a program is loaded, so the verifier drops the branches not taken. */
struct config {
	u16 sleepable;
	u16 is_in_locks; /* whether the program's points fire inside the kernel's locks */
	u32 claim_count;
	u32 tracer_pid;	    /* as its own namespace sees it */
	u32 tracer_tgid;    /* as bpf_get_current_pid_tgid() gives it */
	u32 hears_host;	    /* whether the tracer's own process is a target */
	u32 pid_namespace;  /* the tracer's, by inode, or 0 for the initial one */
	u32 notes_syscalls; /* whether the entries of the program's system calls are recorded */
	s32 tai_offset;	    /* CLOCK_TAI less CLOCK_REALTIME, in seconds */
	u64 cgroup;	    /* the id of the one that is the target, or 0 */
	s64 cgroup_level;
	u64 entry[2];
};
TL_SHARE_STRUCT(config, Config);

const volatile struct config config SEC(".rodata.config") = {};

#define MAX_COUNTERS 16384
/* Each declaration has a block of this many, as the kernel allocates each value on its own, and slowly. */
#define COUNTS 8
#define MAX_CELLS 8192
#define CELL_HAS_TARGET 0
#define CELL_ANY_DISPLACED 1 /* see calls_table.h */
#define CELL_CALLERS_CHANGED 2
#define FIXED_CELLS 8 /* a cache line, which all CPUs read and hardly any writes */
TL_SHARE(u32, COUNTS);
TL_SHARE(u32, CELL_HAS_TARGET);
TL_SHARE(u32, FIXED_CELLS);

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, MAX_COUNTERS / COUNTS);
	__uint(key_size, sizeof(u32));
	__uint(value_size, COUNTS * sizeof(u64));
} counters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_CELLS);
	__type(key, u32);
	__type(value, u64);
} cells SEC(".maps");

TL_INLINE void tl_count_by(u32 index, u64 change)
{
	u32 key = index / COUNTS;
	u64 *block = bpf_map_lookup_elem(&counters, &key);

	/* Atomic although per CPU, because a program can be preempted. */
	if (block)
		__sync_fetch_and_add(&block[index % COUNTS], change);
}

TL_INLINE void tl_count(u32 index)
{
	tl_count_by(index, 1);
}

TL_INLINE u64 tl_cell(u32 index)
{
	volatile u64 *cell = bpf_map_lookup_elem(&cells, &index);

	return cell ? *cell : 0;
}

/* Waking the reader costs more than the rest of a hit, so it mostly wakes by itself. */
#define WAKE_STEP_SHIFT 18

/* Returns 0 on success. */
TL_INLINE long tl_ring_write(void *ring, void *data, u64 size, bool urgent)
{
	u64 position = bpf_ringbuf_query(ring, BPF_RB_PROD_POS);
	bool wake = urgent || (position ^ (position + size + 8)) >> WAKE_STEP_SHIFT;

	return bpf_ringbuf_output(ring, data, size, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Reads user or kernel memory, by the address's sign. Returns 0 on success. */
TL_INLINE long tl_read(void *to, u32 size, u64 address)
{
	if ((s64)address < 0)
		return bpf_probe_read_kernel(to, size, (void *)address);
	/* In a program that may not sleep, the loader makes this bpf_probe_read_user(). */
	return bpf_copy_from_user(to, size, (void *)address);
}
