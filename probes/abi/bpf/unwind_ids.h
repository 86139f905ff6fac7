/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Gathers a stack's frames, gives them an id, and sends what that stands for once. */
#pragma once

#define SEEN_STACKS 32768
#define COLLECTION_SLOT SEEN_STACKS
TL_SHARE(u32, COLLECTION_SLOT);

/*
 * The ids that user space has heard of lately, each plus the number of its collection, which is in
 * the last entry. A new collection has every id sent again, and frees those that do not come.
 */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SEEN_STACKS + 1);
	__type(key, u32);
	__type(value, u64);
} stacks_seen SEC(".maps");

TL_INLINE u64 *tl_seen_stack(u32 slot)
{
	return bpf_map_lookup_elem(&stacks_seen, &slot);
}

/* Tells user space of an id that is stored anew, which a scan of the maps could miss as it moves. */
TL_API u64 tl_keep_stack(u64 id)
{
	u64 *seen = tl_seen_stack((id >> 32) % SEEN_STACKS), *collection = tl_seen_stack(COLLECTION_SLOT);
	struct kept_stack kept = { RECORD_KEPT_STACK, 0, id };
	u64 mark;

	if (!seen || !collection || id == LOST_STACK)
		return 0;
	mark = id + *collection;
	if (*seen != mark && !tl_ring_write(&stack_ring, &kept, sizeof(kept), false))
		*seen = mark;
	return 0;
}

/* Gives the definition in hand its id, and sees that user space gets it. */
TL_API u64 tl_define_stack(struct scratch *s, u64 ending)
{
	struct definition *definition;
	u64 id, mark, size, *seen, *collection;

	if (!s)
		return LOST_STACK;
	definition = &s->unwind.definition;
	id = tl_stack_mix(s->unwind.hash, ending << 40 | (u64)definition->record << 32 | definition->limit);
	id = tl_stack_mix(id, definition->request) >> 1 | 1;
	seen = tl_seen_stack((id >> 32) % SEEN_STACKS);
	collection = tl_seen_stack(COLLECTION_SLOT);
	if (!seen || !collection)
		return LOST_STACK;
	mark = id + *collection;
	if (*seen == mark)
		return id;
	definition->id = id;
	definition->ending = ending;
	size = __builtin_offsetof(struct definition, frames) + definition->count * 8ULL;
	barrier_var(size);
	if (size > sizeof(*definition) || tl_ring_write(&stack_ring, definition, size, false))
		return LOST_STACK;
	*seen = mark;
	return id;
}

TL_INLINE void tl_start_definition(struct unwind_state *u, u32 record, u32 limit, u32 request)
{
	u->definition.record = record;
	u->definition.count = 0;
	u->definition.previous = 0;
	u->definition.limit = limit;
	u->definition.request = request;
	u->hash = STACK_HASH_FACTOR;
}

/* No step of a walk adds more words, except those that check for room. */
#define WORDS_A_STEP 4

TL_INLINE void tl_push_word(struct unwind_state *u, u64 word)
{
	u64 count = u->definition.count++;

	barrier_var(count);
	u->definition.frames[count % SEGMENT_FRAMES] = word;
	u->hash = tl_stack_mix(u->hash, word);
}

/* Sends the frames so far, to make room for more. Returns whether they were lost. */
TL_API u64 tl_end_segment(struct scratch *s)
{
	struct definition *definition;
	u64 size;

	if (!s)
		return 1;
	definition = &s->unwind.definition;
	if (definition->record == RECORD_USER_STACK) {
		definition->previous = tl_define_stack(s, ENDING_LIMIT);
		definition->count = 0;
		return definition->previous == LOST_STACK;
	}
	size = __builtin_offsetof(struct definition, frames) + definition->count * 8ULL;
	barrier_var(size);
	definition->count = 0;
	definition->claim = s->claim;
	return size > sizeof(*definition) || tl_ring_write(&stack_ring, definition, size, false);
}
