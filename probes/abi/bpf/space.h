/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Address spaces. A generation names one process's executable mappings for as long as no address
 * gets a new meaning. User space publishes each generation's mappings once it has seen a snapshot.
 */
#pragma once

#include "space_perf_maps.h"

struct xol_area___stacks {
	unsigned long vaddr;
} TL_KERNEL_STRUCT;

struct uprobes_state___stacks {
	struct xol_area___stacks *xol_area;
} TL_KERNEL_STRUCT;

struct mm_struct___stacks {
	unsigned long exec_vm, end_code, start_stack;
	struct uprobes_state___stacks uprobes_state;
} TL_KERNEL_STRUCT;

struct return_instance___stacks {
	unsigned long stack, orig_ret_vaddr;
	struct return_instance___stacks *next;
} TL_KERNEL_STRUCT;

struct uprobe_task___stacks {
	unsigned long vaddr, xol_vaddr;
	struct return_instance___stacks *return_instances;
} TL_KERNEL_STRUCT;

struct thread_struct___stacks {
#if defined(__TARGET_ARCH_x86)
	unsigned long fsbase;
#else
	struct {
		unsigned long tp_value;
	} uw;
#endif
} TL_KERNEL_STRUCT;

struct task_struct___stacks {
	unsigned int flags;
	int tgid;
	struct mm_struct___stacks *mm;
	struct task_struct___stacks *group_leader, *real_parent;
	u64 start_time, self_exec_id;
	unsigned long sas_ss_sp, sas_ss_size;
	struct uprobe_task___stacks *utask;
	struct thread_struct___stacks thread;
} TL_KERNEL_STRUCT;

struct vm_area_struct___stacks {
	struct mm_struct___stacks *vm_mm;
	unsigned long vm_start, vm_end, vm_flags;
	struct file___space *vm_file;
} TL_KERNEL_STRUCT;

struct trace_event_raw_mmap_lock___stacks {
	u32 __data_loc_memcg_path;
} TL_KERNEL_STRUCT;

#include "unwind_arch.h"

#define SPACE_EPOCHS 16384
#define SPACE_MAPPINGS 128
TL_SHARE(usize, SPACE_MAPPINGS);

struct mapping {
	u64 start, end;
	u64 location; /* of its first byte */
	u64 rule;     /* of all its return addresses, or zero */
};
TL_SHARE_STRUCT(mapping, Mapping);

struct space {
	u64 generation;
	struct mapping mappings[SPACE_MAPPINGS]; /* by address; the last is repeated to the end */
};
TL_SHARE_STRUCT(space, Space);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8192);
	__uint(key_size, sizeof(u64));
	__uint(value_size, sizeof(struct space));
} spaces SEC(".maps");

/* Counts new executable mappings. Address spaces that share a slot only cost each other time. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SPACE_EPOCHS);
	__type(key, u32);
	__type(value, u64);
} space_epochs SEC(".maps");

#define RECENT_CODE_SLOTS 512
#define RECENT_RANGES 4

/* The last ranges that one address space made executable, where these may be in no stored file. */
struct recent_code {
	u64 owner, count;
	u64 ranges[RECENT_RANGES][2]; /* each a start and a size */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, RECENT_CODE_SLOTS);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct recent_code));
} recent_code SEC(".maps");

#define STACK_HASH_FACTOR 0x9e3779b97f4a7c15ULL
TL_SHARE(u64, STACK_HASH_FACTOR);

TL_INLINE u64 tl_stack_mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * STACK_HASH_FACTOR;
	return hash ^ hash >> 29;
}

TL_INLINE struct task_struct___stacks *tl_walked_task(void)
{
	return (void *)bpf_get_current_task_btf();
}

TL_INLINE u64 *tl_space_epoch(u64 mm)
{
	u32 slot = (mm * STACK_HASH_FACTOR >> 32) % SPACE_EPOCHS;

	return bpf_map_lookup_elem(&space_epochs, &slot);
}

/* Stands for the program that this thread runs, among those that run now. */
TL_INLINE u64 tl_code_owner(void)
{
	return tl_stack_mix(tl_walked_task()->tgid, tl_walked_task()->self_exec_id << 32);
}

TL_INLINE struct recent_code *tl_recent_code(u64 owner)
{
	u32 slot = (owner >> 32) % RECENT_CODE_SLOTS;

	return bpf_map_lookup_elem(&recent_code, &slot);
}

/* A race only has the wrong code hashed in space_copies.h. */
TL_INLINE void tl_note_recent_code(u64 start, u64 size)
{
	u64 owner = tl_code_owner(), index;
	struct recent_code *recent = tl_recent_code(owner);

	if (!recent)
		return;
	if (recent->owner != owner) {
		__builtin_memset(recent, 0, sizeof(*recent));
		recent->owner = owner;
	}
	index = recent->count++ % RECENT_RANGES;
	recent->ranges[index][0] = start;
	recent->ranges[index][1] = (size + 4095) & -4096;
}

/* Needs no state for each process, and so no hook on fork, exec or exit. */
TL_INLINE u64 tl_generation(struct task_struct___stacks *task, volatile u64 *spare)
{
	u64 mm, hash, *epoch;

	/* Through map memory, a pointer becomes a number. */
	*spare = (u64)task->mm;
	mm = *spare;
	epoch = tl_space_epoch(mm);
	hash = tl_stack_mix(task->tgid, mm);
	hash = tl_stack_mix(hash, task->group_leader->start_time);
	hash = tl_stack_mix(hash, task->self_exec_id);
	hash = tl_stack_mix(hash, task->mm->exec_vm);
	hash = tl_stack_mix(hash, epoch ? *epoch : 0);
	return tl_watches_perf_maps() ? tl_stack_mix(hash, tl_perf_map_mark()) : hash;
}

#define PROTECTION_EXECUTE 4
#define MAPPING_IS_EXECUTABLE 4
#define MAPPING_BY_LOADER 0x800 /* MAP_DENYWRITE, which the kernel ignores and glibc's loader passes */

/* Words of pt_regs. */
#if defined(__TARGET_ARCH_x86)
#define WORD_OF_FIRST_ARGUMENT 14
#define WORD_OF_SECOND_ARGUMENT 13
#define WORD_OF_FOURTH_ARGUMENT 7
#else
#define WORD_OF_FIRST_ARGUMENT 0
#define WORD_OF_SECOND_ARGUMENT 1
#define WORD_OF_FOURTH_ARGUMENT 3
#endif

TL_INLINE u64 tl_saved_word(void *regs, u64 word)
{
	u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), regs + 8 * word);
	return value;
}

/* Whether each firing of the tracepoint below builds a cgroup's path, under a global lock. */
SEC("raw_tp")
int tl_lock_events_are_slow(void *ctx)
{
	struct trace_event_raw_mmap_lock___stacks *event = 0;

	return bpf_core_field_exists(event->__data_loc_memcg_path);
}

/* Stands in for that tracepoint. The mapping's record must be written before the epoch changes. */
SEC("fexit/perf_event_mmap")
int tl_watch_mappings(u64 *ctx)
{
	struct vm_area_struct___stacks *mapping = (void *)ctx[0];
	u64 start, *epoch;

	if (!(BPF_CORE_READ(mapping, vm_flags) & MAPPING_IS_EXECUTABLE))
		return 0;
	start = BPF_CORE_READ(mapping, vm_start);
	/* The kernel's own pages, such as the vDSO, come before the program's end is known. */
	if (!BPF_CORE_READ(mapping, vm_file, f_inode, i_nlink) && BPF_CORE_READ(mapping, vm_mm, end_code))
		tl_note_recent_code(start, BPF_CORE_READ(mapping, vm_end) - start);
	if ((epoch = tl_space_epoch((u64)BPF_CORE_READ(mapping, vm_mm))))
		__sync_fetch_and_add(epoch, 1);
	return 0;
}

/*
 * Runs before a call that mapped code returns. The size of the code alone would miss a library
 * that takes the place of another, and a hook on system calls would slow them all.
 */
SEC("raw_tp/mmap_lock_released")
int tl_watch_spaces(u64 *ctx)
{
	struct trace_event_raw_mmap_lock___stacks *event = 0;
	u64 was_write, start, *epoch;
	void *regs;
	int call = -1;

	/* Older kernels pass a path first. The barrier keeps each offset into the context fixed. */
	was_write = ctx[1];
	barrier_var(was_write);
	if (bpf_core_field_exists(event->__data_loc_memcg_path))
		was_write = *(volatile u64 *)&ctx[2];
	if (!(u8)was_write)
		return 0;
	regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	bpf_probe_read_kernel(&call, sizeof(call), regs + 8 * WORD_OF_SYSCALL);
	if (call != SYSCALL_MMAP && call != SYSCALL_MPROTECT && call != SYSCALL_PKEY_MPROTECT)
		return 0;
	if (!(tl_saved_word(regs, WORD_OF_THIRD_ARGUMENT) & PROTECTION_EXECUTE))
		return 0;
	start = tl_saved_word(regs, WORD_OF_FIRST_ARGUMENT);
	if (call != SYSCALL_MMAP || (start && !(tl_saved_word(regs, WORD_OF_FOURTH_ARGUMENT) & MAPPING_BY_LOADER)))
		tl_note_recent_code(start, tl_saved_word(regs, WORD_OF_SECOND_ARGUMENT));
	if ((epoch = tl_space_epoch(ctx[0])))
		__sync_fetch_and_add(epoch, 1);
	return 0;
}
