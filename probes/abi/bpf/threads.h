/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * The threads of the target as they are now. One that is off its CPU is described from outside, and
 * user space walks it. One that runs walks itself, at its next tick or switch.
 */
#pragma once

#include "goroutine.h"

TL_HELPER(127, long, bpf_seq_write, void *file, const void *data, u32 size);
TL_HELPER(141, long, bpf_get_task_stack, void *task, void *to, u32 size, u64 flags);

struct task_struct___threads {
	unsigned int __state;
	int exit_state, on_cpu, pid;
	unsigned long nvcsw, nivcsw;
	char comm[16];
} TL_KERNEL_STRUCT;

struct thread_facts {
	u64 start_time, switches, thread_pointer;
	u64 ustack, kstack; /* ids, if it walked itself */
	u32 pid, global_tid;
	u32 state; /* the kernel's bits, with those of an exit */
	u32 is_on_cpu;
	u32 ending; /* if it has no user stack to walk */
	u32 is_filled;
	char comm[16];
};
TL_SHARE_STRUCT(thread_facts, ThreadFacts);

#define STATE_EXITED 0x30
TL_SHARE(u32, STATE_EXITED);

#define WANTED_THREADS 128
TL_SHARE(usize, WANTED_THREADS);

/* By thread id. User space adds an empty entry for each that is to walk itself. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, WANTED_THREADS);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct thread_facts));
} wanted_threads SEC(".maps");

/*
 * A switch is counted before its thread leaves the CPU. So one that is off it at two looks, with
 * the same count at both, has not run between them.
 */
TL_INLINE void tl_describe_thread(struct thread_facts *facts, struct task_struct___stacks *walked)
{
	struct task_struct___threads *task = (void *)walked;
	u64 switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
	u8 is_on_cpu = 0;

	/* Its size differs between kernels. */
	if (bpf_core_field_exists(task->on_cpu))
		BPF_CORE_READ_INTO(&is_on_cpu, task, on_cpu);
	facts->state = BPF_CORE_READ(task, __state) | BPF_CORE_READ(task, exit_state);
	facts->switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
	facts->is_on_cpu = is_on_cpu || facts->switches != switches;
	facts->global_tid = BPF_CORE_READ(task, pid);
	BPF_CORE_READ_INTO(&facts->comm, task, comm);
	facts->start_time = walked->start_time;
	facts->thread_pointer = THREAD_POINTER(walked);
}

/* Writes a thread's facts, a snapshot with no memory, and the addresses of its kernel stack. */
SEC("iter/task")
int tl_look_at_thread(u64 *ctx)
{
	struct task_struct___stacks *task = (void *)ctx[1];
	struct thread_facts facts = {};
	struct scratch *s;
	struct snapshot *snapshot;
	void *file = *(void **)ctx[0];
	u64 size;

	if (!task)
		return 0;
	if (!(s = tl_claim(0, 0))) {
		bpf_seq_write(file, &facts, sizeof(facts));
		return 0;
	}
	snapshot = &s->unwind.snapshot;
	tl_describe_thread(&facts, task);
	snapshot->nsecs = bpf_ktime_get_ns();
	snapshot->generation = tl_generation(task, &s->unwind.cursor);
	snapshot->start_stack = task->mm->start_stack;
	s->origin = ORIGIN_SAMPLE;
	facts.ending = tl_user_registers(s, task);

	/* Through map memory, a pointer becomes a number. */
	*(volatile u64 *)&s->unwind.cursor = (u64)task;
	facts.pid = tl_visible_pid(*(volatile u64 *)&s->unwind.cursor);
	snapshot->hijack_count = 0;
	tl_note_hijacks(s, *(volatile u64 *)&s->unwind.cursor);

	facts.is_filled = 1;
	bpf_seq_write(file, &facts, sizeof(facts));
	bpf_seq_write(file, snapshot, sizeof(*snapshot));
	size = bpf_get_task_stack(task, s->unwind.definition.frames, SEGMENT_FRAMES * 8, 0);
	barrier_var(size);
	if (size <= SEGMENT_FRAMES * 8)
		bpf_seq_write(file, s->unwind.definition.frames, size);
	tl_release(s);
	return 0;
}

/* User space puts a request for a user stack in `ustack`, and its limit in `kstack`. */
SEC("perf_event")
int tl_catch_thread(void *ctx)
{
	u32 tid = tl_tid();
	struct thread_facts *facts = bpf_map_lookup_elem(&wanted_threads, &tid);
	struct scratch *s;

	if (!facts || facts->is_filled || !(s = tl_claim(0, 0)))
		return 0;
	s->origin = ORIGIN_SAMPLE;
	s->task = (u64)tl_current();
	s->event.capture_bytes = 0;
	tl_describe_thread(facts, tl_walked_task());
	facts->pid = tl_pid();
	facts->ustack = tl_ustack(s, facts->ustack, facts->kstack);
	facts->kstack = tl_kstack(ctx, s, 0);
	__sync_lock_test_and_set(&facts->is_filled, 1);
	tl_release(s);
	return 0;
}
