/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Walks stacks. A stack leaves the kernel as an id: a hash of its frames, whose definition is sent
 * once, or a provisional id whose snapshot user space walks. tracelua-binary's unwind/rule.rs must come
 * to the same frames and the same ending as this does.
 */
#pragma once

#include "unwind_memory.h"
#include "space_copies.h"
#include "unwind_rules.h"
#include "unwind_go.h"
#include "unwind_snapshot.h"
#include "unwind_ids.h"
#include "languages.h"

#define TASK_IS_KERNEL_THREAD 0x00200000

TL_INLINE u32 tl_leave_signal_frame(struct scratch *s)
{
	struct unwind_state *u = &s->unwind;
	u64 frame = u->sp;

	if (u->sp_is_bound)
		return ENDING_NEEDS_SNAPSHOT;
	u->fp = tl_stack_word(s, frame + SIGNAL_FP);
#ifdef SIGNAL_LR
	u->lr = tl_stack_word(s, frame + SIGNAL_LR);
#endif
	u->sp = tl_stack_word(s, frame + SIGNAL_SP);
	u->ip = tl_stack_word(s, frame + SIGNAL_IP);
	u->interrupted = 1;
	return u->unreadable ? ENDING_UNREADABLE : ENDING_NOT_YET;
}

/* Moves to the caller by the rule in hand, or says why the walk ends. */
TL_INLINE u32 tl_leave_frame(struct scratch *s)
{
	struct unwind_state *u = &s->unwind;
	u64 rule = u->rule, kind = RULE_KIND(rule), offset = RULE_OFFSET(rule) * 8;
	u64 return_depth = RULE_RETURN_SLOT(rule) * 8, fp_depth = 0, cfa, fp_address, ip;
	u32 mode = u->snapshot.mode;

	if (kind == RULE_STOP)
		return RULE_OFFSET(rule);
	if (kind == RULE_SIGNAL)
		return tl_leave_signal_frame(s);
	if ((rule & RULE_INFERRED && mode == MODE_DWARF) || (rule & RULE_DOUBTFUL && mode != MODE_FP))
		return ENDING_NO_TABLES;
	if (RULE_FP_SLOT(rule))
		fp_depth = return_depth + RULE_FP_SLOT(rule) * 8;

	if (kind == RULE_SP) {
		cfa = u->sp + offset;
		if (!RECORD_GIVES_SP && u->sp_is_bound) {
			if (!fp_depth)
				return ENDING_NO_FRAME_POINTER;
			cfa = u->fp + fp_depth;
		}
	} else if (kind == RULE_LINK) {
		cfa = u->sp;
	} else if (kind == RULE_VIA_SP) {
		cfa = tl_stack_word(s, u->sp + offset) + 8;
	} else if (kind == RULE_VIA_FP) {
		cfa = tl_stack_word(s, u->fp + offset);
	} else {
		cfa = u->fp + offset;
	}
	if (u->unreadable)
		return ENDING_UNREADABLE;
	fp_address = kind == RULE_VIA_FP ? u->fp : fp_depth ? cfa - fp_depth : 0;
	if (mode == MODE_FP && !u->interrupted && !(rule & RULE_KEEPS_FP) &&
	    (!fp_address || fp_address != u->fp))
		return ENDING_NO_FRAME_POINTER;
	if ((cfa < u->sp || (cfa == u->sp && !u->interrupted)) &&
	    RULE_CROSSING(rule) != CROSSING_ANY_DIRECTION)
		return kind == RULE_CHAIN ? ENDING_NO_FRAME_POINTER : ENDING_NOT_ASCENDING;
	if (!return_depth && !u->interrupted)
		return ENDING_NEEDS_SNAPSHOT;

	if (fp_address)
		u->fp = tl_stack_word(s, fp_address);
	ip = WITHOUT_SIGNATURE(return_depth ? tl_stack_word(s, cfa - return_depth) : u->lr);
	if (u->unreadable)
		return ENDING_UNREADABLE;
	if (!ip)
		return rule & RULE_INFERRED ? ENDING_NO_FRAME_POINTER : ENDING_COMPLETE;
	if (ip == WITHOUT_SIGNATURE(u->snapshot.trampoline))
		ip = WITHOUT_SIGNATURE(tl_hijacked_address(s, cfa));
	if (rule & RULE_DOUBTFUL)
		u->may_have_skipped = 1;
	u->ip = ip;
	u->sp = cfa;
	u->sp_is_bound = !RECORD_GIVES_SP && (kind == RULE_CHAIN || kind == RULE_LINK);
	u->sp_is_from_record = kind == RULE_CHAIN;
	u->interrupted = 0;
	return ENDING_NOT_YET;
}

/* What a crossing says of the caller, once the frame is left. */
TL_INLINE u32 tl_finish_crossing(struct scratch *s, u64 crossing)
{
	struct unwind_state *u = &s->unwind;

	if (crossing == CROSSING_SCHEDULING)
		u->is_scheduling = 1;
	if (crossing != CROSSING_INJECTED)
		return ENDING_NOT_YET;
	u->interrupted = 1;
#ifdef REG_LR
	u->lr = tl_stack_word(s, u->sp);
	u->sp += 16;
#endif
	return u->unreadable ? ENDING_UNREADABLE : ENDING_NOT_YET;
}

/* More make the walk a little faster, and its verification slower. */
#define PLAIN_FRAMES_A_RUN 32

/*
 * Walks on while frames are plain: their rules are cached, come from tables and count from SP or
 * FP, and their words are in the window. It makes no call, as one costs more than such a frame.
 */
TL_API u64 tl_walk_plain_frames(struct scratch *s)
{
	struct cached_rule *cache = tl_rule_cache();
	struct unwind_state *u;
	u64 ip, sp;

	if (!s || !cache)
		return 0;
	u = &s->unwind;
	ip = u->ip;
	sp = u->sp;
#pragma nounroll
	for (int i = 0; i < PLAIN_FRAMES_A_RUN; i++) {
		u64 key = tl_rule_key(ip - 1, 0, u->snapshot.generation), count = u->definition.count;
		volatile struct cached_rule *cached = tl_cached_rule(cache, key);
		u64 location = cached->location, rule = cached->rule, cfa, return_at, fp_at, caller;
		u64 kind = rule & (15 | RULE_INFERRED | RULE_DOUBTFUL | -1ULL << RULE_BITS);

		if (cached->check != tl_rule_check(key, location, rule) || kind - RULE_SP > RULE_FP - RULE_SP)
			break;
		cfa = (kind == RULE_SP ? sp : u->fp) + RULE_OFFSET(rule) * 8;
		return_at = cfa - RULE_RETURN_SLOT(rule) * 8 - u->window_start;
		fp_at = return_at - RULE_FP_SLOT(rule) * 8;
		if (cfa <= sp || u->python.marker - sp < cfa - sp || !RULE_RETURN_SLOT(rule) || return_at % 8 ||
		    return_at >= u->window_size || fp_at >= u->window_size || count >= SEGMENT_FRAMES || !u->frames_left)
			break;
		caller = WITHOUT_SIGNATURE(tl_window_word(u, return_at));
		if (!caller || caller == WITHOUT_SIGNATURE(u->snapshot.trampoline))
			break;
		if (u->snapshot.mode == MODE_FP && (fp_at == return_at || fp_at + u->window_start != u->fp))
			break;
		if (fp_at != return_at)
			u->fp = tl_window_word(u, fp_at);
		barrier_var(count);
		u->definition.frames[count % SEGMENT_FRAMES] = location;
		u->definition.count = count + 1;
		u->frames_left--;
		u->hash = tl_stack_mix(u->hash, location);
		ip = caller;
		sp = cfa;
	}
	if (sp != u->sp)
		u->sp_is_from_record = 0;
	u->ip = ip;
	u->sp = sp;
	return 0;
}

/* Notes one frame or more, and moves to the next. Returns whether the walk is over. */
TL_API u64 tl_walk_frames(struct scratch *s)
{
	struct cached_rule *cache = tl_rule_cache();
	struct unwind_state *u;
	bool is_kept = true;

	if (!s || !cache)
		return 1;
	u = &s->unwind;
	if (u->java.is_found) {
		is_kept = u->filter != ONLY_NATIVE;
	} else if (!tl_find_rule(s, cache)) {
		u->ending = ENDING_NEEDS_SNAPSHOT;
		return 1;
	} else if (RULE_KIND(u->rule) == RULE_GENERATED) {
		is_kept = u->filter != ONLY_NATIVE;
		if (!tl_find_jit_rule(s)) {
			u->ending = ENDING_NEEDS_SNAPSHOT;
			return 1;
		}
	}
	/* The search would nest calls too deep from here. */
	if (RULE_CROSSING(u->rule) >= CROSSING_NOT_YET && !u->has_sought_goroutine) {
		u->ending = ENDING_NEEDS_GOROUTINE;
		return 1;
	}
	tl_push_word(u, u->location);
	if (RULE_CROSSING(u->rule) >= CROSSING_NOT_YET && (u->ending = tl_switch_stacks(s)) != ENDING_NOT_YET)
		return 1;
	u->callee_sp = u->sp;
	u->ending = tl_leave_frame(s);
	if (u->ending == ENDING_NOT_YET)
		u->ending = tl_finish_crossing(s, RULE_CROSSING(u->rule));
	if (u->ending != ENDING_NOT_YET)
		return 1;
	u->frames_left -= is_kept;
	if (u->java.is_found)
		return tl_finish_java_frame(u) || !u->frames_left;
	if (u->python.marker >= u->callee_sp && u->python.marker < u->sp) {
		tl_push_word(u, PYTHON_NOTE | NOTE_PLACED);
		u->python.marker = 0;
		u->phase = PHASE_PYTHON_FRAMES;
	} else if (!u->interrupted && !u->sp_is_bound) {
		tl_walk_plain_frames(s);
	}
	return !u->frames_left;
}

/* More than any stack takes that is within the limits. */
#define MAX_WALK_STEPS (1 << 22)

/* Each kind of step is a function of its own, because calls may nest only eight deep. */
static long tl_walk_on(u32 index, struct scratch **scratch)
{
	struct scratch *s = *scratch;
	struct unwind_state *u = &s->unwind;

	if (u->definition.count > SEGMENT_FRAMES - WORDS_A_STEP && tl_end_segment(s)) {
		u->ending = ENDING_LOST;
		return 1;
	}
	switch (u->phase) {
	case PHASE_NATIVE:
		if (tl_is_in_java(u) && !tl_find_java_frame(s)) {
			u->ending = ENDING_NEEDS_SNAPSHOT;
			return 1;
		}
		return tl_walk_frames(s) != 0;
	case PHASE_PYTHON_FRAMES:
		tl_walk_python(s);
		return 0;
	case PHASE_PYTHON_THREAD:
		tl_search_python_threads(s);
		return 0;
	case PHASE_PYTHON_CODE:
		if (!tl_send_code(s))
			return 0;
		u->ending = ENDING_LOST;
		return 1;
	}
	u->ending = ENDING_COMPLETE;
	return 1;
}

/* Fills the snapshot's registers. Returns an ending if there is nothing to walk. */
TL_INLINE u32 tl_user_registers(struct scratch *s, struct task_struct___stacks *task)
{
	u64 *regs = s->unwind.snapshot.regs;

	/* A process has no user stack late in its exit, or in the middle of an exec. */
	if (task->flags & TASK_IS_KERNEL_THREAD || !task->mm->end_code)
		return ENDING_COMPLETE;
	if (s->origin == ORIGIN_UPROBE || s->origin == ORIGIN_USER_TRAMPOLINE) {
		__builtin_memcpy(regs, s->regs, REGISTER_COUNT * 8);
	} else {
		bpf_probe_read_kernel(regs, REGISTER_COUNT * 8, (void *)bpf_task_pt_regs((void *)task));
		/* The kernel steps a probed instruction in a page of its own. */
		if (regs[REG_IP] && regs[REG_IP] == task->utask->xol_vaddr)
			regs[REG_IP] = task->utask->vaddr;
	}
	if (!regs[REG_SP])
		return ENDING_COMPLETE;
	return IS_32_BIT(regs) ? ENDING_UNSUPPORTED : ENDING_NOT_YET;
}

/* Inline, because calls may nest only eight deep. */
TL_INLINE u64 tl_walk_user_stack(struct scratch *s, u64 request, u64 limit)
{
	struct task_struct___stacks *task = tl_walked_task();
	struct unwind_state *u = &s->unwind;
	struct scratch *scratch;

	tl_start_definition(u, RECORD_USER_STACK, limit, request);
	u->ending = tl_user_registers(s, task);
	if (u->ending != ENDING_NOT_YET)
		return tl_define_stack(s, u->ending);
	u->snapshot.request = request;
	u->snapshot.mode = request & ((1 << REQUEST_FILTER_SHIFT) - 1);
	u->filter = request >> REQUEST_FILTER_SHIFT;
	u->snapshot.generation = tl_generation(task, &u->cursor);
	u->snapshot.has_returned = s->origin == ORIGIN_USER_TRAMPOLINE;
	u->snapshot.trampoline = u->snapshot.hijack_count = 0;
	if (task->utask->return_instances)
		tl_note_hijacks(s, bpf_get_current_task());
	u->ip = u->snapshot.regs[REG_IP];
	u->sp = u->snapshot.regs[REG_SP];
	u->fp = u->snapshot.regs[REG_FP];
#ifdef REG_LR
	u->lr = u->snapshot.regs[REG_LR];
#endif
	u->interrupted = !u->snapshot.has_returned;
	u->sp_is_bound = u->may_have_skipped = u->unreadable = u->stack_has_holes = 0;
	u->sp_is_from_record = u->is_scheduling = u->has_sought_goroutine = 0;
	u->window_size = 0;

	scratch = s;
	tl_start_languages(s);
	if (u->has_python)
		u->has_python = tl_start_python(s);
	bpf_loop(MAX_WALK_STEPS, tl_walk_on, &scratch, 0);
	if (u->ending == ENDING_NEEDS_GOROUTINE) {
		tl_find_goroutine(s);
		bpf_loop(MAX_WALK_STEPS, tl_walk_on, &scratch, 0);
	}
	switch (u->ending) {
	case ENDING_LOST:
		return LOST_STACK;
	case ENDING_NEEDS_SNAPSHOT:
		u->snapshot.id = PROVISIONAL_STACK | (u64)s->claim << 44 | ++u->snapshots;
		if (u->has_python) {
			tl_start_definition(u, RECORD_SNAPSHOT_FRAMES, u->definition.limit, 0);
			u->definition.id = u->snapshot.id;
			if (tl_start_python(s))
				bpf_loop(MAX_WALK_STEPS, tl_walk_on, &scratch, 0);
			if (u->ending == ENDING_LOST || tl_end_segment(s))
				return LOST_STACK;
		}
		return tl_send_snapshot(s);
	case ENDING_NOT_YET:
		return tl_define_stack(s, ENDING_LIMIT);
	case ENDING_COMPLETE:
		if (u->may_have_skipped)
			return tl_define_stack(s, ENDING_MAY_HAVE_SKIPPED);
	}
	return tl_define_stack(s, u->ending);
}

TL_INLINE u64 tl_log_stack(struct scratch *s, u64 request, u64 limit, u64 id)
{
	if (id == LOST_STACK)
		tl_count(COUNTER_LOST_STACKS);
	tl_capture_word(s, CAPTURE_STACK, request, limit, id);
	return id;
}

/* A limit of 0 is the default. */
TL_API u64 tl_ustack(struct scratch *s, u64 request, u64 limit)
{
	u64 question;

	if (!s)
		return LOST_STACK;
	/* A return probe presents other registers than an entry probe at the same hit. */
	question = tl_stack_mix(s->serial * STACK_HASH_FACTOR, s->regs[REG_IP]);
	question = tl_stack_mix(tl_stack_mix(question, s->regs[REG_SP]), limit << 8 | request);
	if (s->unwind.last_request != question) {
		s->unwind.last_id = tl_walk_user_stack(s, request, limit);
		s->unwind.last_request = question;
	}
	return tl_log_stack(s, request, limit, s->unwind.last_id);
}

static long tl_hash_kernel_frame(u32 index, struct scratch **s)
{
	struct unwind_state *u = &(*s)->unwind;
	u64 slot = index;

	barrier_var(slot);
	u->hash = tl_stack_mix(u->hash, u->definition.frames[slot % SEGMENT_FRAMES]);
	return 0;
}

/* The definition has `size` bytes of frames. User space drops the tracer's own, and cuts it. */
TL_API u64 tl_define_kernel_stack(struct scratch *s, u64 size, u64 limit)
{
	struct scratch *scratch;
	struct unwind_state *u;

	if (!s)
		return LOST_STACK;
	u = &s->unwind;
	tl_start_definition(u, RECORD_KERNEL_STACK, limit, 0);
	if ((s64)size < 0)
		return tl_log_stack(s, MODE_KERNEL, limit, LOST_STACK);
	u->definition.count = size / 8;
#ifdef REG_LR
	if (s->origin == ORIGIN_KPROBE)
		u->hash ^= u->definition.previous = tl_kernel_link_register(s->regs);
#endif
	scratch = s;
	bpf_loop(size / 8, tl_hash_kernel_frame, &scratch, 0);
	return tl_log_stack(s, MODE_KERNEL, limit, tl_define_stack(s, s->origin));
}

TL_HIDDEN u64 tl_kstack(void *ctx, struct scratch *s, u64 limit)
{
	u64 *frames = s->unwind.definition.frames;
	long size = 0;

	if (s->origin != ORIGIN_UPROBE && s->origin != ORIGIN_USER_TRAMPOLINE)
		size = bpf_get_stack(ctx, frames, SEGMENT_FRAMES * 8, 0);
	return tl_define_kernel_stack(s, size, limit);
}
