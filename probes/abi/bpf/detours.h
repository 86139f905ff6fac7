/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* A breakpoint that stands for an earlier instruction shows actions that one's registers. */
#pragma once

#define MAX_UNDO_STEPS 8
TL_SHARE(usize, MAX_UNDO_STEPS);

/* Register `to` gets `from`, less register `less` if there is one, plus the offset. */
struct undo_step {
	u8 to, from, less, padding;
	s32 offset;
};
TL_SHARE_STRUCT(undo_step, UndoStep);

struct undo {
	u64 count;
	struct undo_step steps[MAX_UNDO_STEPS];
};
TL_SHARE_STRUCT(undo, Undo);

/* By site. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_SITES);
	__type(key, u32);
	__type(value, struct undo);
} undos SEC(".maps");

TL_API u64 tl_undo(struct scratch *s, u64 site)
{
	u32 key = site;
	struct undo *undo = bpf_map_lookup_elem(&undos, &key);

	if (!s || !undo)
		return 0;
	for (u32 i = 0; i < MAX_UNDO_STEPS && i < undo->count; i++) {
		struct undo_step *step = &undo->steps[i];
		/* No branch, which would double the verifier's work at each step. */
		s64 has_less = ~(s8)step->less >> 7;

		barrier_var(has_less);
		s->regs[step->to & (MAX_REGISTERS - 1)] = s->regs[step->from & (MAX_REGISTERS - 1)] -
			(s->regs[step->less & (MAX_REGISTERS - 1)] & has_less) + step->offset;
	}
	return 0;
}
