/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Who caused a hit, and when. */
#pragma once

struct ns_common___context {
	unsigned int inum;
} TL_KERNEL_STRUCT;

struct pid_namespace___context {
	struct ns_common___context ns;
} TL_KERNEL_STRUCT;

struct upid___context {
	int nr;
	struct pid_namespace___context *ns;
} TL_KERNEL_STRUCT;

struct pid___context {
	unsigned int level;
	struct upid___context numbers[1];
} TL_KERNEL_STRUCT;

struct cred___context {
	struct {
		u32 val;
	} uid;
} TL_KERNEL_STRUCT;

struct kernfs_node___context {
	u64 id;
} TL_KERNEL_STRUCT;

struct cgroup___context {
	struct kernfs_node___context *kn;
} TL_KERNEL_STRUCT;

struct css_set___context {
	struct cgroup___context *dfl_cgrp;
} TL_KERNEL_STRUCT;

struct task_struct___context {
	int pid, tgid;
	struct cred___context *cred;
	struct css_set___context *cgroups;
	struct task_struct___context *real_parent;
	struct task_struct___context *group_leader;
	struct pid___context *thread_pid;
} TL_KERNEL_STRUCT;

#define MAX_PID_LEVELS 33

/* Reading its fields is cheaper than calling a helper for each. */
TL_INLINE struct task_struct___context *tl_current(void)
{
	return (void *)bpf_get_current_task_btf();
}

/* A task's thread id in the tracer's namespace, or 0 if it is outside. */
TL_API u64 tl_visible_tid(u64 task)
{
	struct pid___context *pid = BPF_CORE_READ((struct task_struct___context *)task, thread_pid);
	u32 deepest = BPF_CORE_READ(pid, level);
	void *numbers = &pid->numbers;

	if (!config.pid_namespace)
		return BPF_CORE_READ((struct upid___context *)numbers, nr);
	for (u32 level = 1; level < MAX_PID_LEVELS && level <= deepest; level++) {
		struct upid___context *number =
			numbers + level * bpf_core_type_size(struct upid___context);

		if (BPF_CORE_READ(number, ns, ns.inum) == config.pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

/* A task's process id in the tracer's namespace, or 0 if it is outside. */
TL_INLINE u64 tl_visible_pid(u64 address)
{
	struct task_struct___context *task = (void *)address;

	if (!config.pid_namespace)
		return BPF_CORE_READ(task, tgid);
	return tl_visible_tid((u64)BPF_CORE_READ(task, group_leader));
}

TL_API u64 tl_pid(void)
{
	if (!config.pid_namespace)
		return bpf_get_current_pid_tgid() >> 32;
	return tl_visible_pid(bpf_get_current_task());
}

TL_API u64 tl_tid(void)
{
	if (!config.pid_namespace)
		return (u32)bpf_get_current_pid_tgid();
	return tl_visible_tid(bpf_get_current_task());
}

/* Another thread can change these during a hit. Each is read once, so Lua gets what the kernel saw. */
#define FACT_PPID 1
#define FACT_UID 2
#define FACT_CGROUP 4
#define FACT_COMM 8
#define FACT_WALLTIME 16

/* Of the clocks that programs can read, only this one follows when the date is set. */
TL_HELPER(208, u64, bpf_ktime_get_tai_ns, void);

TL_INLINE void tl_need_facts(struct scratch *s, u32 facts)
{
	struct task_struct___context *task = tl_current();

	facts &= ~s->task_facts;
	s->task_facts |= facts;
	if (facts & FACT_PPID)
		s->event.ppid = config.pid_namespace ? tl_visible_pid((u64)BPF_CORE_READ(task, real_parent)) :
						       task->real_parent->tgid;
	if (facts & FACT_UID)
		s->event.uid = task->cred->uid.val;
	if (facts & FACT_CGROUP)
		s->event.cgroup = task->cgroups->dfl_cgrp->kn->id;
	if (facts & FACT_COMM)
		bpf_get_current_comm(s->event.comm, sizeof(s->event.comm));
	if (facts & FACT_WALLTIME)
		s->event.walltime = bpf_ktime_get_tai_ns() - config.tai_offset * 1000000000LL;
}

TL_API u64 tl_ppid(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_facts(s, FACT_PPID);
	return s->event.ppid;
}

TL_API u64 tl_uid(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_facts(s, FACT_UID);
	return s->event.uid;
}

TL_API u64 tl_cgroup(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_facts(s, FACT_CGROUP);
	return s->event.cgroup;
}

TL_API u64 tl_cpu(void)
{
	return bpf_get_smp_processor_id();
}

/* The current task, which Lua finds as the capture of a value with a zero key. */
TL_API u64 tl_task(struct scratch *s)
{
	u64 task = bpf_get_current_task();

	if (s)
		tl_capture_word(s, CAPTURE_VALUE, 0, 0, task);
	return task;
}

/* The hit's time on CLOCK_MONOTONIC, the same for all of its actions. */
TL_INLINE u64 tl_hit_time(struct scratch *s)
{
	if (!s->event.nsecs)
		s->event.nsecs = bpf_ktime_get_ns();
	return s->event.nsecs;
}

TL_API u64 tl_nsecs(struct scratch *s)
{
	return s ? tl_hit_time(s) : 0;
}

/* The hit's time since 1970, the same for all of its actions. */
TL_API u64 tl_walltime(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_facts(s, FACT_WALLTIME);
	return s->event.walltime;
}

TL_API u64 tl_elapsed(struct scratch *s)
{
	return s ? tl_hit_time(s) - s->event.entry_nsecs : 0;
}

/* Fills in who caused the hit. */
TL_INLINE void tl_describe_task(struct scratch *s)
{
	struct task_struct___context *task = tl_current();

	s->event.pid = config.pid_namespace ? tl_pid() : task->tgid;
	s->event.tid = config.pid_namespace ? tl_tid() : task->pid;
	s->event.cpu = bpf_get_smp_processor_id();
	tl_need_facts(s, FACT_PPID | FACT_UID | FACT_CGROUP | FACT_COMM | FACT_WALLTIME);
}
