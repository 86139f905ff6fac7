/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Reads the user stack, and undoes what uprobes have done to it. */
#pragma once

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 8 << 20);
} stack_ring SEC(".maps");

/* A frame's saved registers are not read in order. */
#define WINDOW_LEAD 64
#define MAX_THREAD_STACK (1ULL << 30)

/* How far it is to the top of this thread's usual stack, or 0 from anywhere else. */
TL_INLINE u64 tl_room_above(u64 address)
{
	struct task_struct___stacks *task = tl_walked_task();
	/* The C libraries put a thread's own data just above its stack. */
	u64 size = THREAD_POINTER(task) - address;

	if (size < MAX_THREAD_STACK)
		return size;
	size = task->mm->start_stack + 8 - address;
	return size < MAX_THREAD_STACK ? size : 0;
}

/* A read costs much the same for a page as for a word, but fails whole at one absent page. */
TL_API u64 tl_move_window(struct scratch *s, u64 address)
{
	u64 page = address & -STACK_PAGE, start = address - WINDOW_LEAD, size;
	struct unwind_state *u;

	if (!s)
		return 0;
	u = &s->unwind;
	u->window_size = 0;
	if (address % 8 || (s64)address < 0)
		return 0;
	if (address % STACK_PAGE < WINDOW_LEAD)
		start = page;
	size = u->stack_has_holes ? 0 : tl_room_above(start) & -8;
	barrier_var(size);
	if (size > WINDOW_SIZE)
		size = WINDOW_SIZE;
	if (size > address - start && bpf_probe_read_user(u->window, size, (void *)start))
		u->stack_has_holes = 1;
	if (size <= address - start || u->stack_has_holes) {
		size = page + STACK_PAGE - start;
		barrier_var(size);
		if (size > STACK_PAGE || (bpf_probe_read_user(u->window, size, (void *)start) &&
					  (!config.sleepable || tl_read(u->window, size, start))))
			return 0;
	}
	u->window_start = start;
	u->window_size = size;
	return 1;
}

TL_INLINE u64 tl_window_word(struct unwind_state *u, u64 offset)
{
	barrier_var(offset);
	return *(u64 *)((u8 *)u->window + (offset & (WINDOW_SIZE - 8)));
}

/* Sets `unreadable` if it fails. */
TL_INLINE u64 tl_stack_word(struct scratch *s, u64 address)
{
	struct unwind_state *u = &s->unwind;
	u64 offset = address - u->window_start;

	if (offset >= u->window_size || offset % 8) {
		if (!tl_move_window(s, address)) {
			u->unreadable = 1;
			return 0;
		}
		offset = address - u->window_start;
	}
	return tl_window_word(u, offset);
}

static long tl_note_hijack(u32 index, struct scratch **scratch)
{
	struct unwind_state *u = &(*scratch)->unwind;
	struct return_instance___stacks *instance = (void *)u->cursor;
	u64 slot = index;

	barrier_var(slot);
	if (!instance || slot >= MAX_HIJACKS)
		return 1;
	u->snapshot.hijacks[slot].frame = BPF_CORE_READ(instance, stack) + ENTRY_DEPTH;
	u->snapshot.hijacks[slot].address = BPF_CORE_READ(instance, orig_ret_vaddr);
	u->snapshot.hijack_count = slot + 1;
	u->cursor = (u64)BPF_CORE_READ(instance, next);
	return 0;
}

/* Lists the return addresses that return probes, anybody's, have replaced in a thread. */
TL_API u64 tl_note_hijacks(struct scratch *s, u64 thread)
{
	struct task_struct___stacks *task = (void *)thread;
	struct scratch *scratch;

	if (!s)
		return 0;
	s->unwind.snapshot.trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
	s->unwind.cursor = (u64)BPF_CORE_READ(task, utask, return_instances);
	scratch = s;
	bpf_loop(MAX_HIJACKS, tl_note_hijack, &scratch, 0);
	return 0;
}

/* The return address that the trampoline stands for in a frame. */
TL_API u64 tl_hijacked_address(struct scratch *s, u64 frame)
{
	if (!s)
		return 0;
	for (u32 i = 0; i < MAX_HIJACKS && i < s->unwind.snapshot.hijack_count; i++)
		if (s->unwind.snapshot.hijacks[i].frame == frame)
			return s->unwind.snapshot.hijacks[i].address;
	return s->unwind.snapshot.trampoline;
}
