/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Walks through a JVM's code cache. User space works out each place from its first snapshot, and
 * publishes it with the words that would change if its code were freed or its class unloaded.
 */
#pragma once

#define WORD_OF_BYTECODE_POINTER 2 /* r13, in pt_regs */

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_JAVA_PLACES);
	__uint(key_size, sizeof(struct java_key));
	__uint(value_size, sizeof(struct java_place));
} java_places SEC(".maps");

TL_INLINE bool tl_is_in_java(struct unwind_state *u)
{
	return u->ip - u->languages.java.code_start < u->languages.java.code_size;
}

/* Takes up a place, if it is published and still holds. */
TL_API u64 tl_find_java_place(struct scratch *s, u64 address, u64 role)
{
	struct java_key key = { address, 0, role };
	struct java_place *place, *found;
	u64 word;

	if (!s)
		return 0;
	key.serial = s->unwind.languages.java.serial;
	if (!(found = bpf_map_lookup_elem(&java_places, &key)))
		return 0;
	place = &s->unwind.java.place;
	*place = *found;
	/* The memory of a replaced entry is reused at once. */
	barrier();
	if (place->key.address != address || place->key.serial != key.serial || place->key.role != role)
		return 0;
#pragma nounroll
	for (u32 i = 0; i < JAVA_GUARDS && i < place->guard_count; i++)
		if (bpf_probe_read_user(&word, 8, (void *)place->guards[i].address) || word != place->guards[i].value)
			return 0;
	return 1;
}

/* Sets the location and the rule of the frame in hand, if what is published is enough. */
TL_API u64 tl_find_java_frame(struct scratch *s)
{
	struct java_place *place;
	struct unwind_state *u;
	u64 bytecode;

	if (!s)
		return 0;
	u = &s->unwind;
	place = &u->java.place;
	if (!tl_find_java_place(s, u->ip, u->interrupted))
		return 0;
	if (place->kind == JAVA_DEOPTIMIZED &&
	    (!tl_find_java_place(s, tl_stack_word(s, u->sp + place->start), JAVA_RETURN_ADDRESS) ||
	     place->kind != JAVA_COMPILED))
		return 0;
	u->rule = place->rule;
	u->location = place->location;
	u->java.is_method = place->kind != JAVA_STUB;
	u->java.caller_sp = 0;
	if (place->kind == JAVA_INTERPRETED) {
		/* Only the first frame's other registers are at hand. */
		if ((s64)(u->fp - u->sp) < JAVA_FIXED_FRAME || (u->interrupted && u->ip != u->snapshot.regs[REG_IP]))
			return 0;
		bytecode = tl_stack_word(s, u->fp - JAVA_BYTECODE_DEPTH);
		u->java.caller_sp = tl_stack_word(s, u->fp - JAVA_CALLER_SP_DEPTH);
		if (!tl_find_java_place(s, tl_stack_word(s, u->fp - JAVA_METHOD_DEPTH), JAVA_METHOD))
			return 0;
		if (u->interrupted && u->snapshot.regs[WORD_OF_BYTECODE_POINTER] - place->start < place->size)
			bytecode = u->snapshot.regs[WORD_OF_BYTECODE_POINTER];
		/* A native method has none. */
		if (place->size && bytecode - place->start >= place->size)
			return 0;
		u->location = place->location + (place->size ? bytecode - place->start : 0);
	}
	return u->java.is_found = !u->unreadable;
}

/* Follows the rule's move to the caller. Returns whether the walk has all the frames that it keeps. */
TL_INLINE bool tl_finish_java_frame(struct unwind_state *u)
{
	u->java.is_found = u->sp_is_from_record = 0;
	/* The interpreter puts its locals between the return address and the caller's frame. */
	if (u->java.caller_sp > u->sp)
		u->sp = u->java.caller_sp;
	return u->filter == ONLY_JAVA && u->java.is_method && !--u->java.frames_left;
}
