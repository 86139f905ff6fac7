/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Sends registers and stack for user space to walk. Only the pieces that changed since this
 * scratch last sent them go, so a hot probe that waits for rules does not flood the ring.
 */
#pragma once

#include "unwind_ranges.h"

#define MAX_SIGNAL_FRAME (32 << 10)
#define WAKE_GAP_NSECS 200000

struct piece_header {
	u32 record, claim;
	u64 address;
};
TL_SHARE_STRUCT(piece_header, Piece);

/* One that could not be read is only a header, and so is one of zeros, with a record of its own. */
struct piece {
	struct piece_header header;
	u8 bytes[PIECE_SIZE];
};

/* The window holds the piece's page, unless that is a hole. Returns 0 if the ring is full. */
TL_API u64 tl_send_piece(struct scratch *s, u64 address, u64 is_hole)
{
	u64 offset = address, slot = address / PIECE_SIZE, hash = tl_stack_mix(is_hole, address);
	struct piece_header header = { RECORD_PIECE, 0, address };
	struct piece *piece;
	u64 *words, *sent, bits = 0;

	if (!s)
		return 0;
	barrier_var(offset);
	barrier_var(slot);
	words = (u64 *)((u8 *)s->unwind.window + (offset & (STACK_PAGE - PIECE_SIZE)));
	sent = &s->unwind.sent[slot % REMEMBERED_PIECES];
	header.claim = s->claim;
	if (!is_hole) {
#pragma nounroll
		for (u32 i = 0; i < PIECE_SIZE / 8; i++) {
			hash = tl_stack_mix(hash, words[i]);
			bits |= words[i];
		}
		header.record = bits ? RECORD_PIECE : RECORD_ZERO_PIECE;
	}
	if (*sent == hash)
		return 1;
	if (!bits) {
		if (bpf_ringbuf_output(&stack_ring, &header, sizeof(header), BPF_RB_NO_WAKEUP))
			return 0;
		*sent = hash;
		return 1;
	}
	piece = bpf_ringbuf_reserve(&stack_ring, sizeof(*piece), 0);
	if (!piece)
		return 0;
	piece->header = header;
	bpf_probe_read_kernel(piece->bytes, PIECE_SIZE, words);
	bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
	*sent = hash;
	return 1;
}

/* Sends from the cursor to the end of its page. Returns whether the range is over. */
TL_API u64 tl_send_page(struct scratch *s)
{
	struct unwind_state *u;
	u64 is_hole;

	if (!s)
		return 1;
	u = &s->unwind;
	/* Never faults a page in: most holes are pages that the target has not touched. */
	is_hole = bpf_probe_read_user(u->window, STACK_PAGE, (void *)(u->cursor & -STACK_PAGE)) != 0;
	u->holes = is_hole ? u->holes + 1 : 0;
	for (u32 i = 0; i < STACK_PAGE / PIECE_SIZE && u->cursor < u->cursor_end; i++) {
		if (!tl_send_piece(s, u->cursor, is_hole)) {
			u->ending = ENDING_LOST;
			return 1;
		}
		u->cursor += PIECE_SIZE;
		if (u->cursor % STACK_PAGE == 0)
			break;
	}
	return u->cursor >= u->cursor_end || u->holes > u->most_holes;
}

static long tl_send_next_page(u32 index, struct scratch **s)
{
	return tl_send_page(*s) && !(tl_end_range(*s) && tl_begin_range(*s));
}

/* Whether a signal frame at the cursor entered the alternate stack; if so, sets `sp` from it. */
TL_API u64 tl_try_signal_frame(struct scratch *s)
{
	struct task_struct___stacks *task = tl_walked_task();
	u64 frame, sp;

	if (!s)
		return 1;
	frame = s->unwind.cursor;
	s->unwind.cursor += 16;
	if (tl_stack_word(s, frame + SIGNAL_ALTERNATE_STACK) != task->sas_ss_sp ||
	    tl_stack_word(s, frame + SIGNAL_ALTERNATE_STACK + 16) != task->sas_ss_size)
		return 0;
	sp = tl_stack_word(s, frame + SIGNAL_SP);
	if (!sp || sp - task->sas_ss_sp < task->sas_ss_size)
		return 0;
	s->unwind.sp = sp;
	return 1;
}

static long tl_try_next_signal_frame(u32 index, struct scratch **s)
{
	return tl_try_signal_frame(*s) != 0;
}

/*
 * The stack pointer that a handler on the alternate stack interrupted, or 0. Its frame is near the
 * top, at a depth that depends on the processor, and names the alternate stack.
 */
TL_INLINE u64 tl_interrupted_sp(struct scratch *s, u64 sp)
{
	struct task_struct___stacks *task = tl_walked_task();
	u64 top = task->sas_ss_sp + task->sas_ss_size;
	struct scratch *scratch;

	if (sp - task->sas_ss_sp >= task->sas_ss_size)
		return 0;
	if (top - sp > MAX_SIGNAL_FRAME)
		sp = top - MAX_SIGNAL_FRAME;
	s->unwind.cursor = sp & -16;
	s->unwind.sp = 0;
	scratch = s;
	bpf_loop((top - sp) / 16, tl_try_next_signal_frame, &scratch, 0);
	return s->unwind.sp;
}

/* Returns the snapshot's provisional id. Inline, because calls may nest only eight deep. */
TL_INLINE u64 tl_send_snapshot(struct scratch *s)
{
	struct unwind_state *u = &s->unwind;
	struct snapshot *snapshot = &u->snapshot;
	struct scratch *scratch;
	u64 ip, size;
	bool wake;

	snapshot->start_stack = tl_walked_task()->mm->start_stack;
	tl_find_goroutine(s);
	tl_plan_ranges(s, tl_interrupted_sp(s, snapshot->regs[REG_SP]));
	tl_begin_range(s);
	scratch = s;
	bpf_loop(MAX_SNAPSHOT_PAGES, tl_send_next_page, &scratch, 0);
	if (u->ending == ENDING_LOST)
		return LOST_STACK;

	ip = snapshot->regs[REG_IP];
	size = STACK_PAGE - ip % STACK_PAGE;
	barrier_var(size);
	if (size > SNAPSHOT_CODE)
		size = SNAPSHOT_CODE;
	snapshot->code_size = bpf_probe_read_user(snapshot->code, size, (void *)ip) ? 0 : size;
	snapshot->record = RECORD_SNAPSHOT;
	snapshot->claim = s->claim;
	snapshot->pid = tl_pid();
	tl_describe_code(s);
	snapshot->limit = u->definition.limit;
	snapshot->nsecs = bpf_ktime_get_ns();
	wake = snapshot->nsecs - u->last_wake > WAKE_GAP_NSECS;
	if (wake)
		u->last_wake = snapshot->nsecs;
	size = __builtin_offsetof(struct snapshot, hijacks) + snapshot->hijack_count * sizeof(struct hijack);
	barrier_var(size);
	if (size > sizeof(*snapshot) || tl_ring_write(&stack_ring, snapshot, size, wake))
		return LOST_STACK;
	return snapshot->id;
}
