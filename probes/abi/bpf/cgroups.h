/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* A cgroup as the target. Hits look at their own cgroup, and the roll of family.h serves the rest. */
#pragma once

#define MOST_NEWCOMERS 1024

/* The processes that came into the target from outside, until user space takes them. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MOST_NEWCOMERS);
	__type(key, u32);
	__type(value, u8);
} newcomers SEC(".maps");

struct list_head___cgroups {
	struct list_head___cgroups *next;
} TL_KERNEL_STRUCT;

struct signal_struct___cgroups {
	struct list_head___cgroups thread_head;
} TL_KERNEL_STRUCT;

struct task_struct___cgroups {
	int tgid;
	struct css_set___context *cgroups;
	struct signal_struct___cgroups *signal;
	struct list_head___cgroups thread_node;
} TL_KERNEL_STRUCT;

struct kernfs_node___cgroups {
	const char *name;
	void *priv;
} TL_KERNEL_STRUCT;

struct cgroup___cgroups {
	int level;
	void *root;
	struct kernfs_node___context *kn;
	struct cgroup___cgroups *ancestors[1];
} TL_KERNEL_STRUCT;

struct inode___cgroups {
	struct kernfs_node___cgroups *i_private;
} TL_KERNEL_STRUCT;

TL_INLINE struct cgroup___cgroups *tl_cgroup_of(struct task_struct___cgroups *task)
{
	return (void *)BPF_CORE_READ(task, cgroups, dfl_cgrp);
}

/* The root has level 0, and a cgroup is its own ancestor at its own level. */
TL_INLINE struct kernfs_node___context *tl_ancestor_node(struct cgroup___cgroups *cgroup, u64 level)
{
	struct cgroup___cgroups **ancestors = (void *)cgroup + bpf_core_field_offset(cgroup->ancestors);
	struct cgroup___cgroups *ancestor;

	bpf_probe_read_kernel(&ancestor, sizeof(ancestor), ancestors + level);
	return BPF_CORE_READ(ancestor, kn);
}

TL_INLINE bool tl_belongs(struct task_struct___cgroups *task, struct cgroup___cgroups *cgroup)
{
	struct kernfs_node___context *node;

	if (BPF_CORE_READ(task, tgid) == config.tracer_tgid || BPF_CORE_READ(cgroup, level) < config.cgroup_level)
		return false;
	node = tl_ancestor_node(cgroup, config.cgroup_level);
	return BPF_CORE_READ(node, id) == config.cgroup;
}

TL_INLINE void tl_set_membership(u32 tid, bool is_member)
{
	u64 *word = tl_family_word(tid / 64), bit = 1ULL << tid % 64;

	if (!tid || !word)
		return;
	if (is_member)
		__sync_fetch_and_or(word, bit);
	else if (*word & bit)
		__sync_fetch_and_and(word, ~bit);
}

TL_INLINE void tl_note_newcomer(u32 pid)
{
	u64 *count = tl_family_word(FAMILY_NEWCOMERS_WORD);
	u8 mark = 1;

	if (!pid || !count)
		return;
	bpf_map_update_elem(&newcomers, &pid, &mark, BPF_ANY);
	__sync_fetch_and_add(count, 1);
}

/* With CLONE_INTO_CGROUP, a task starts in another cgroup than its parent's. */
SEC("raw_tp/task_newtask")
int tl_cgroup_grows(u64 *arguments)
{
	struct task_struct___cgroups *task = (void *)arguments[0];
	bool is_member = tl_belongs(task, tl_cgroup_of(task));
	u32 tid = tl_visible_tid(arguments[0]);

	tl_set_membership(tid, is_member);
	if (is_member && !tl_in_target())
		tl_note_newcomer(tid);
	return 0;
}

struct moved_threads {
	struct list_head___cgroups *head, *node;
	u64 is_member;
};

static long tl_move_next_thread(u32 index, struct moved_threads *walk)
{
	struct task_struct___cgroups *task = 0;
	struct list_head___cgroups *node = walk->node;

	walk->node = node = BPF_CORE_READ(node, next);
	if (!node || node == walk->head)
		return 1;
	tl_set_membership(tl_visible_tid((u64)node - bpf_core_field_offset(task->thread_node)), walk->is_member);
	return 0;
}

/* No thread of the process can start or end meanwhile. A lone thread cannot cross the target's edge. */
SEC("raw_tp/cgroup_attach_task")
int tl_cgroup_moves(u64 *arguments)
{
	struct cgroup___cgroups *to = (void *)arguments[0], *unified;
	struct task_struct___cgroups *task = (void *)arguments[2];
	struct signal_struct___cgroups *signal = BPF_CORE_READ(task, signal);
	u32 pid = tl_visible_pid(arguments[2]);
	struct moved_threads walk;

	unified = tl_cgroup_of(task);
	if (BPF_CORE_READ(to, root) != BPF_CORE_READ(unified, root))
		return 0;
	walk.is_member = tl_belongs(task, to);
	if (walk.is_member == tl_in_family(pid))
		return 0;
	walk.head = walk.node = (void *)signal + bpf_core_field_offset(signal->thread_head);
	bpf_loop(MAX_PIDS, tl_move_next_thread, &walk, 0);
	if (walk.is_member)
		tl_note_newcomer(pid);
	return 0;
}

/* The level of the cgroup whose directory the caller has open. A cgroup namespace hides it. */
SEC("syscall")
int tl_cgroup_level(u64 *descriptor)
{
	struct task_struct___space *task = (void *)bpf_get_current_task();
	struct file___space **files = BPF_CORE_READ(task, files, fdt, fd), *file;
	struct inode___cgroups *inode;
	struct cgroup___cgroups *cgroup;
	int level;

	bpf_probe_read_kernel(&file, sizeof(file), files + *descriptor);
	inode = (void *)BPF_CORE_READ(file, f_inode);
	cgroup = BPF_CORE_READ(inode, i_private, priv);
	return BPF_CORE_READ_INTO(&level, cgroup, level) ? -1 : level;
}
