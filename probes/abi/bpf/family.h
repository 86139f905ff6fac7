/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The target's threads and descendants. */
#pragma once

#define MAX_PIDS (1 << 22)
#define FAMILY_HELD_WORD (MAX_PIDS / 64)
#define FAMILY_BIRTHS_WORD (FAMILY_HELD_WORD + 1)
#define FAMILY_NEWCOMERS_WORD (FAMILY_BIRTHS_WORD + 1)
#define PF_FORKNOEXEC 0x40
TL_SHARE(usize, FAMILY_HELD_WORD);
TL_SHARE(usize, FAMILY_BIRTHS_WORD);
TL_SHARE(usize, FAMILY_NEWCOMERS_WORD);

TL_HELPER(123, u64, bpf_get_current_ancestor_cgroup_id, int level);

/*
 * A bit for each thread id of the tracer's namespace. Every new task rewrites its own bit, so an
 * exit needs no attention, and a reused id never keeps its last owner's. The word after the bits
 * is the pid of a command that has yet to exec, the next counts the target's new tasks, and the
 * last counts the newcomers of cgroups.h.
 */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, FAMILY_NEWCOMERS_WORD + 1);
	__type(key, u32);
	__type(value, u64);
} family SEC(".maps");

struct mm_struct___family {
	unsigned long end_code;
} TL_KERNEL_STRUCT;

struct task_struct___family {
	unsigned int flags;
	struct mm_struct___family *mm;
} TL_KERNEL_STRUCT;

TL_INLINE u64 *tl_family_word(u32 index)
{
	return bpf_map_lookup_elem(&family, &index);
}

TL_INLINE bool tl_in_family(u64 tid)
{
	u64 *word = tid < MAX_PIDS ? tl_family_word(tid / 64) : 0;

	return word && *word >> tid % 64 & 1;
}

/* Whether exec has put the command's program in place of the tracer's. */
TL_API u64 tl_command_has_started(void)
{
	struct task_struct___family *task = (void *)bpf_get_current_task();
	struct mm_struct___family *mm = BPF_CORE_READ(task, mm);

	return !(BPF_CORE_READ(task, flags) & PF_FORKNOEXEC) && (!mm || BPF_CORE_READ(mm, end_code));
}

/* Neither the tracer nor an idle CPU is part of a cgroup. */
TL_INLINE bool tl_in_target_cgroup(void)
{
	u32 tgid = tl_current()->tgid;

	return tgid && tgid != config.tracer_tgid &&
	       bpf_get_current_ancestor_cgroup_id(config.cgroup_level) == config.cgroup;
}

TL_INLINE bool tl_in_target_family(void)
{
	u32 pid = config.pid_namespace ? tl_pid() : tl_current()->tgid;
	u64 *held = tl_family_word(FAMILY_HELD_WORD);

	if (!held || !tl_in_family(pid))
		return false;
	if (*held == pid) {
		if (!tl_command_has_started())
			return false;
		*held = 0;
	}
	return true;
}

TL_INLINE bool tl_in_target(void)
{
	return config.cgroup ? tl_in_target_cgroup() : tl_in_target_family();
}

#define CAPTURED_OWN_MEMBERSHIP 0x6f776e
TL_SHARE(u64, CAPTURED_OWN_MEMBERSHIP);

/* For in_target() with no id. A cgroup's task need not have one in the tracer's namespace. */
TL_API u64 tl_ask_in_cgroup(struct scratch *s)
{
	bool is_member = tl_in_target_cgroup();

	if (s)
		tl_capture_word(s, CAPTURE_VALUE, CAPTURED_OWN_MEMBERSHIP, 0, is_member);
	return is_member;
}

#define CAPTURED_MEMBERSHIP 0x746172676574
TL_SHARE(u64, CAPTURED_MEMBERSHIP);

/* For in_target(). By the time that Lua asks, the id may be another task's. */
TL_API u64 tl_ask_in_target(struct scratch *s, u64 tid)
{
	bool is_member = tl_in_family(tid);

	if (s)
		tl_capture_word(s, CAPTURE_VALUE, CAPTURED_MEMBERSHIP, tid, is_member);
	return is_member;
}

/* Runs in the parent, before the new task can. */
SEC("raw_tp/task_newtask")
int tl_family_grows(u64 *arguments)
{
	u32 tid = tl_visible_tid(arguments[0]), parent = tl_pid();
	u64 *held = tl_family_word(FAMILY_HELD_WORD), *word = tl_family_word(tid / 64);
	u64 *births = tl_family_word(FAMILY_BIRTHS_WORD), bit = 1ULL << tid % 64;

	if (!tid || !held || !word || !births)
		return 0;
	/* A new thread has never called exec, and must not pass for the held command. */
	if (*held == parent || *held == tid)
		*held = 0;
	if (tl_in_family(parent)) {
		__sync_fetch_and_or(word, bit);
		__sync_fetch_and_add(births, 1);
	} else if (*word & bit) {
		__sync_fetch_and_and(word, ~bit);
	}
	return 0;
}
