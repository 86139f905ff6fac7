/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Matches returns to their entries.
 *
 * The stack pointer is the same at a function's entry, at its tail calls and at its return, so it
 * names the call. A call that was unwound leaves its record behind. That never yields a return,
 * because every way into code with a hooked exit passes a hook that replaces the record.
 */
#pragma once

/* hit.h calls this, and has the map of scratches. */
TL_API int tl_call_next(struct scratch *s);

#include "hit.h"
#include "calls_machine.h"
#include "calls_table.h"
#include "calls_unreturned.h"

/* What a hook does. `call` is the hook's. */
enum role {
	/* Runs the action as if at the function's entry, which is call[0] bytes back. */
	ROLE_RUN = 1 << 0,
	/* Records a call whose return is wanted. */
	ROLE_ENTER = 1 << 1,
	/* The entry of a function whose exits are hooked only because it is tail-called. */
	ROLE_ARRIVE = 1 << 2,
	/* A jump to a function's entry. call[1] is a struct jump. */
	ROLE_JUMP = 1 << 3,
	/* A return instruction. */
	ROLE_EXIT = 1 << 4,
	/* The instruction after a call, for a callee that leaves through code without hooks. */
	ROLE_LAND = 1 << 5,
	/* A branch to a landing, which must not pass for a return. */
	ROLE_ABANDON = 1 << 6,
	/* The start of a call that has no return to see: an inlined copy. */
	ROLE_UNSEEN = 1 << 7,
	/* The entry of a call whose return the kernel reports. call[0] tells functions apart. */
	ROLE_WRAPPED_ENTRY = 1 << 8,
	/* That report, with the same call[0]. */
	ROLE_WRAPPED_RETURN = 1 << 9,
	/* With ROLE_RUN: a ROLE_SAME_CALL jump leads here. */
	ROLE_REENTERED = 1 << 10,
	/* With ROLE_JUMP: the call goes on at that entry, and no new one starts. */
	ROLE_SAME_CALL = 1 << 11,
	/* With ROLE_JUMP: the destination may have no hooks. */
	ROLE_LEAVE = 1 << 12,
	/* The code runs on a goroutine's stack, which moves. */
	ROLE_GOROUTINE = 1 << 13,
	/* With ROLE_JUMP: the loader picks the destination, which should have ROLE_IMPORTED. */
	ROLE_TO_IMPORT = 1 << 14,
	/* With ROLE_ENTER or ROLE_ARRIVE: such a jump may lead here. */
	ROLE_IMPORTED = 1 << 15,
};
TL_SHARE_ALL(u16, role);

/* One round goes to putting the registers back. */
#define MAX_CHAIN (TL_CALL_ROUNDS - 1)
/* The kernel leaves deeper calls without a trampoline. */
#define MAX_TRAMPOLINES 64
/* Where a goroutine's descriptor has the top of its stack. */
#define GOROUTINE_STACK_TOP 8

struct uprobe_task___calls {
	unsigned int depth;
} TL_KERNEL_STRUCT;

struct task_struct___trampolines {
	struct uprobe_task___calls *utask;
} TL_KERNEL_STRUCT;

TL_INLINE void tl_count_unseen(struct scratch *s, s64 change)
{
	if (change)
		tl_count_by(s->counters + COUNT_UNSEEN_RETURNS, change);
}

/* Sets the key for the frame that starts here, or for the one that has just returned to here. */
TL_INLINE void tl_call_set_key(struct scratch *s, bool returned)
{
	struct calls_state *state = &s->calls;
	u64 top = 0;

	state->frame_start = s->regs[REG_SP] - (returned ? RETURN_ADDRESS_SIZE : 0);
	state->key = (struct call_key){
		.position = state->frame_start,
		.process = tl_current()->tgid,
		.declaration = s->event.declaration,
	};
	if (state->roles & (ROLE_WRAPPED_ENTRY | ROLE_WRAPPED_RETURN)) {
		state->key.context = state->rewind;
	} else if (state->roles & ROLE_GOROUTINE) {
		/* A goroutine's stack moves, but a frame keeps its distance from the top. */
		state->key.context = s->regs[REG_GOROUTINE];
		tl_read(&top, sizeof(top), state->key.context + GOROUTINE_STACK_TOP);
		state->key.position -= top;
	}
}

/* Notes what tells that frame's call from others in its place. */
TL_INLINE void tl_call_identify(struct scratch *s, bool returned)
{
	struct calls_state *state = &s->calls;

	state->fingerprint = 0;
	state->return_address = 1;
	if (state->roles & (ROLE_WRAPPED_ENTRY | ROLE_WRAPPED_RETURN))
		return;
	state->return_address = returned ? s->regs[REG_IP] : tl_return_address(s);
	if (!(state->roles & ROLE_GOROUTINE))
		state->fingerprint = tl_call_fingerprint(s);
}

TL_API u64 tl_call_locate(struct scratch *s, u64 returned)
{
	if (!s)
		return 0;
	tl_call_set_key(s, returned);
	tl_call_identify(s, returned);
	return 0;
}

/* Whether a call may be under the key. Most of a tail-called function's hits have none. */
TL_API u64 tl_call_may_exist(struct scratch *s)
{
	s = tl_as_map_value(s);
	if (!s)
		return 0;
	tl_call_set_key(s, false);
	return tl_any_displaced() || bpf_map_lookup_elem(&calls, &s->calls.key) || tl_may_inherit(s);
}

/* Puts a new call under the key, as the last of a chain of this length. Returns 0 on success. */
TL_INLINE long tl_call_put(struct scratch *s, struct hook *hook, u32 chain, u64 flags)
{
	struct call *call = &s->calls.call;

	tl_fetch_parameters(s, hook, 1);
	call->entered = tl_hit_time(s);
	call->visible_pid = config.pid_namespace ? tl_pid() : s->calls.key.process;
	call->function = s->event.function;
	call->site = s->site;
	call->entry = s->regs[REG_IP] - s->calls.rewind;
	call->return_address = s->calls.return_address;
	call->fingerprint = s->calls.fingerprint;
	call->heading = HEADING_NOWHERE;
	call->thread = tl_thread();
	call->chain = chain;
	call->unseen = call->abandoned = 0;
	call->present = s->event.present;
	__builtin_memcpy(call->arguments, s->event.arguments, sizeof(call->arguments));
	return bpf_map_update_elem(&calls, &s->calls.key, call, flags);
}

TL_INLINE void tl_call_store(struct scratch *s, u32 chain)
{
	if (tl_call_put(s, 0, chain, BPF_ANY))
		tl_count_unseen(s, 1);
}

/* The usual entry: no call is in this one's place. Otherwise it returns 0, and has done nothing. */
TL_API u64 tl_call_enter_afresh(struct scratch *s, struct hook *hook)
{
	s = tl_as_map_value(s);
	if (!s || tl_any_displaced())
		return 0;
	tl_call_set_key(s, false);
	if (tl_note_caller(s))
		return 0;
	tl_call_identify(s, false);
	return !tl_call_put(s, hook, 1, BPF_NOEXIST);
}

/* At a function's entry. Returns whether a call starts, rather than goes on. */
TL_API u64 tl_call_arrive(struct scratch *s)
{
	struct call *call;
	u32 chain = 0, shelf;
	u64 heading;

	s = tl_as_map_value(s);
	if (!s)
		return 0;
	call = tl_call_find(s);
	heading = call ? call->heading : HEADING_NOWHERE;
	if (call && (heading == HEADING_NEXT_ENTRY || heading == HEADING_SAME_CALL ||
		     (heading == HEADING_IMPORT && s->calls.roles & ROLE_IMPORTED) ||
		     heading == s->regs[REG_IP] - s->calls.rewind)) {
		chain = call->chain;
		tl_count_unseen(s, -(s64)call->unseen);
		call->unseen = 0;
		call->heading = HEADING_NOWHERE;
		if (!chain)
			tl_call_forget(s);
		if (heading == HEADING_SAME_CALL)
			return 0;
	} else {
		tl_call_vacate(s);
	}
	if (!(s->calls.roles & ROLE_ENTER))
		return 1;
	if (chain >= MAX_CHAIN) {
		tl_count_unseen(s, 1);
		return 1;
	}
	if (call && chain) {
		shelf = s->calls.key.shelf;
		s->calls.key.shelf = chain;
		bpf_map_update_elem(&calls, &s->calls.key, call, BPF_ANY);
		s->calls.key.shelf = shelf;
	}
	tl_note_caller(s);
	tl_call_store(s, chain + 1);
	return 1;
}

/* At a jump that may lead to a function's entry. */
TL_API u64 tl_call_jump(struct scratch *s)
{
	struct call *call;

	s = tl_as_map_value(s);
	if (!s || !tl_jump_is_taken(s))
		return 0;
	call = tl_call_find(s);
	if (call)
		tl_call_resumed(s, call);
	if (s->calls.roles & ROLE_SAME_CALL) {
		if (!call) {
			tl_call_vacate(s);
			tl_call_store(s, 0);
			call = bpf_map_lookup_elem(&calls, &s->calls.key);
		}
		if (call)
			call->heading = HEADING_SAME_CALL;
	} else if (call && s->calls.roles & ROLE_LEAVE) {
		/* Taken back if the call comes into sight again. */
		tl_count_unseen(s, (s64)call->chain - call->unseen);
		call->unseen = call->chain;
		call->heading = tl_jump_destination(s);
	} else if (call) {
		call->heading = s->calls.roles & ROLE_TO_IMPORT ? HEADING_IMPORT : HEADING_NEXT_ENTRY;
	}
	return 0;
}

/* Shows the action the registers of the function's entry, so its stack starts at `f+0`. */
TL_INLINE void tl_call_rewind(struct scratch *s, u64 entry)
{
	s->calls.rewound = 1;
	s->calls.ip = s->regs[REG_IP];
	s->calls.sp = s->regs[REG_SP];
	s->regs[REG_IP] = entry;
#ifdef REG_LR
	s->calls.lr = s->regs[REG_LR];
#endif
}

TL_INLINE void tl_call_restore(struct scratch *s)
{
	s->calls.rewound = 0;
	s->regs[REG_IP] = s->calls.ip;
	s->regs[REG_SP] = s->calls.sp;
#ifdef REG_LR
	s->regs[REG_LR] = s->calls.lr;
#endif
}

/*
 * Ends the keyed call, and makes it the event. Returns whether it could. The call and this site's
 * hook may be given, to save looking them up.
 */
TL_API u64 tl_call_end(struct scratch *s, struct call *call, struct hook *hook)
{
	s = tl_as_map_value(s);
	if (!s)
		return 0;
	if (!call)
		call = tl_call_lookup(s);
	if (!call || call->return_address != s->calls.return_address)
		return 0;
	s->calls.call = *call;
	call = &s->calls.call;
	tl_call_resumed(s, call);
	if (tl_call_is_shared(s)) {
		tl_call_bequeath(s);
		tl_call_forget(s);
	} else {
		bpf_map_delete_elem(&calls, &s->calls.key);
	}
	if (!hook || hook->function != call->function)
		hook = tl_hook_at(s, call->site);
	if (!hook || !call->chain)
		return 0;
	__builtin_memcpy(s->event.arguments, call->arguments, sizeof(call->arguments));
	s->event.present = call->present;
	s->event.function = hook->function;
	s->event.entry_nsecs = call->entered;
	s->function_name = hook->name;
	s->function_spec = hook->spec;
	s->arguments_ready = 1;
	tl_fetch(s, &hook->result, 0);
	if (s->origin == ORIGIN_UPROBE) {
		tl_call_rewind(s, call->entry);
		s->regs[REG_SP] = s->calls.frame_start;
#ifdef REG_LR
		s->regs[REG_LR] = call->return_address;
#endif
	}
	return 1;
}

/* At a return: reports the last call of the chain, and leaves the others for the next rounds. */
TL_API u64 tl_call_return(struct scratch *s, struct hook *hook, u64 returned)
{
	struct call *call = 0;

	s = tl_as_map_value(s);
	if (!s)
		return false;
	tl_call_set_key(s, returned);
	if (!tl_any_displaced()) {
		call = bpf_map_lookup_elem(&calls, &s->calls.key);
		if (!call && !tl_may_inherit(s))
			return false;
	}
	tl_call_identify(s, returned);
	if ((!call && !tl_call_select(s)) || !tl_call_end(s, call, hook))
		return false;
	tl_count_unseen(s, -(s64)s->calls.call.unseen);
	s->calls.ending = s->calls.call.chain - 1;
	return true;
}

TL_API u64 tl_call_enter_wrapped(struct scratch *s, struct hook *hook)
{
	struct task_struct___trampolines *task = (void *)bpf_get_current_task_btf();

	s = tl_as_map_value(s);
	if (!s)
		return 0;
	tl_call_set_key(s, false);
	tl_call_identify(s, false);
	if (s->origin == ORIGIN_UPROBE) {
		if (bpf_core_field_exists(task->utask) && task->utask->depth >= MAX_TRAMPOLINES) {
			tl_count_unseen(s, 1);
			return 0;
		}
		tl_note_caller(s);
	}
	if (tl_call_put(s, hook, 1, BPF_ANY))
		tl_count_unseen(s, 1);
	return 0;
}

TL_INLINE bool tl_take_role(struct scratch *s, u32 roles)
{
	bool has = s->calls.roles & roles;

	s->calls.roles &= ~roles;
	return has;
}

/*
 * Plays the hook's roles. Returns 1 each time that the action is to run, and must be called
 * until it returns 0.
 */
TL_API int tl_call_next(struct scratch *s)
{
	struct calls_state *state;
	struct hook *hook = 0;
	bool starts = true;

	if (!s)
		return 0;
	state = &s->calls;
	if (!s->round++) {
		hook = tl_hook(s);
		if (!hook)
			return 0;
		state->roles = hook->roles ?: ROLE_RUN;
		state->rewind = hook->call[0];
		__builtin_memcpy(&state->jump, &hook->call[1], sizeof(state->jump));
		state->ending = state->rewound = 0;
	}
	if (state->rewound)
		tl_call_restore(s);
	if (state->ending) {
		state->key.shelf = state->ending--;
		if (tl_call_end(s, 0, 0))
			return 1;
		tl_count_unseen(s, state->ending + 1);
		state->ending = 0;
	}
	if (!state->roles)
		return 0;

	if (state->roles & ROLE_WRAPPED_ENTRY) {
		tl_call_enter_wrapped(s, hook);
		return 0;
	}
	if (state->roles & ROLE_WRAPPED_RETURN) {
		tl_call_locate(s, true);
		state->roles = 0;
		return tl_call_end(s, 0, hook) != 0;
	}

	if (tl_take_role(s, ROLE_LAND) && tl_call_return(s, hook, true))
		return 1;
	if (tl_take_role(s, ROLE_ABANDON)) {
		tl_call_locate(s, true);
		tl_call_vacate(s);
	}
	if (tl_take_role(s, ROLE_UNSEEN))
		tl_count_unseen(s, 1);
	if (state->roles & (ROLE_ENTER | ROLE_ARRIVE | ROLE_REENTERED)) {
		if (state->roles & ROLE_ENTER ? !tl_call_enter_afresh(s, hook) : tl_call_may_exist(s)) {
			tl_call_locate(s, false);
			starts = tl_call_arrive(s);
		}
		state->roles &= ~(ROLE_ENTER | ROLE_ARRIVE | ROLE_REENTERED);
	}
	if (tl_take_role(s, ROLE_JUMP)) {
		tl_call_locate(s, false);
		tl_call_jump(s);
	}
	if (tl_take_role(s, ROLE_RUN) && starts) {
		tl_call_rewind(s, s->regs[REG_IP] - state->rewind);
		return 1;
	}
	return tl_take_role(s, ROLE_EXIT) && tl_call_return(s, hook, false);
}
