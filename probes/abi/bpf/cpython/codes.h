/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Tells code objects apart, and sends each one's names and line table once. An address says
 * little, because it is reused as soon as its object is freed.
 */
#pragma once

#define SEEN_CODES 32768
#define FIRST_VERSIONED_MINOR 12
/* As much of a text as goes into a code object's id. */
#define DIGEST_BYTES 192

#define NAME_OF_CODE_TYPE 0x65646f63ULL /* "code" */
#define TEXT_IS_COMPACT 8
#define TEXT_IS_ASCII 16

/* Like `stacks_seen`, but in pairs, or two functions of one stack could keep evicting each other. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SEEN_CODES / 2);
	__uint(key_size, sizeof(u32));
	__uint(value_size, 2 * sizeof(u64));
} codes_seen SEC(".maps");

/* The member of this type at an offset in a buffer. Masks keep the verifier to one path. */
#define PYTHON_FIELD(type, buffer, offset)                                              \
	({                                                                              \
		u64 tl_at = (offset);                                                   \
		barrier_var(tl_at);                                                     \
		*(type *)((u8 *)(buffer) + (tl_at & (sizeof(buffer) - sizeof(type)))); \
	})

TL_INLINE bool tl_is_in_python_image(struct unwind_state *u, u64 address)
{
	return address - u->languages.python.image_start < u->languages.python.image_size;
}

/* Returns 0 on success. It may fault the page in, where a program can sleep. */
TL_INLINE long tl_read_python(void *to, u32 size, u64 address)
{
	return bpf_probe_read_user(to, size, (void *)address) &&
	       (!config.sleepable || (s64)address < 0 || bpf_copy_from_user(to, size, (void *)address));
}

/* Ends the walk of Python's frames. The native ones go on. */
TL_INLINE void tl_finish_python(struct unwind_state *u)
{
	u->python.marker = 0;
	u->phase = u->python.places_frames ? PHASE_NATIVE : PHASE_DONE;
}

TL_INLINE void tl_abandon_python(struct unwind_state *u, u64 note)
{
	tl_push_word(u, PYTHON_NOTE | note);
	tl_finish_python(u);
}

/* Finds the contents of a string or of a line table. Returns a digest of their start, or 0. */
TL_API u64 tl_open_python_text(struct scratch *s, u64 object, u64 part)
{
	struct python_layout *layout;
	struct python_state *p;
	u64 size = DIGEST_BYTES, start, length, width = 1, hash;

	if (!s)
		return 0;
	p = &s->unwind.python;
	layout = &s->unwind.languages.python.layout;
	if (tl_read_python(p->prefix, DIGEST_BYTES, object)) {
		size = STACK_PAGE - object % STACK_PAGE;
		barrier_var(size);
		if (size > DIGEST_BYTES || tl_read_python(p->prefix, size, object))
			return 0;
	}
	length = PYTHON_FIELD(u64, p->prefix, layout->object_type + 8);
	start = layout->object_type + 24;
	if (part != PART_LINES) {
		u64 state = PYTHON_FIELD(u32, p->prefix, start) >> (layout->text_kind_bit & 31);

		width = state & 7;
		start = (~state & (TEXT_IS_ASCII | TEXT_IS_COMPACT)) ? layout->text_compact_size :
								     layout->text_ascii_size;
		/* That of a subclass of `str` lies elsewhere. */
		if (!(state & TEXT_IS_COMPACT))
			start = PYTHON_FIELD(u64, p->prefix, start) - object;
	}
	p->text.width = width;
	p->text_address = object + start;
	p->text_left = length >> 32 ? -1ULL : length * width;

	hash = tl_stack_mix(length, width);
	if (start < size && p->text_left < size - start)
		size = start + p->text_left;
	p->digest_at = start;
#pragma nounroll
	for (u32 i = 0; i < DIGEST_BYTES / 8; i++) {
		u64 at = *(volatile u64 *)&p->digest_at, word;

		if (at >= size)
			break;
		word = PYTHON_FIELD(u64, p->prefix, at);
		p->digest_at = at + 8;
		if (at + 8 >= size)
			return tl_stack_mix(hash, word << (-size % 8 * 8)) | 1;
		hash = tl_stack_mix(hash, word);
	}
	return hash | 1;
}

/* What stands for the contents of a text. Those in the interpreter's file never change. */
TL_INLINE u64 tl_python_digest(struct scratch *s, u64 object, u64 part)
{
	return tl_is_in_python_image(&s->unwind, object) ? s->unwind.languages.python.file :
							   tl_open_python_text(s, object, part);
}

/* Whether the object that has been read is code. A program that embeds Python may have moved the type. */
TL_INLINE bool tl_is_code(struct python_state *p, struct python_runtime *runtime)
{
	u64 type = PYTHON_FIELD(u64, p->object, runtime->layout.object_type);

	if (type == runtime->code_type)
		return true;
	if (tl_read_python(p->prefix, 8, type + runtime->layout.object_type + 16) ||
	    tl_read_python(p->prefix, 8, p->prefix[0]) || p->prefix[0] << 24 != NAME_OF_CODE_TYPE << 24)
		return false;
	runtime->code_type = type;
	return true;
}

/* The id of the code object that has been read, or 0. */
TL_INLINE u64 tl_identify_code(struct scratch *s)
{
	struct python_state *p = &s->unwind.python;
	struct python_layout *layout = &s->unwind.languages.python.layout;
	u64 *texts = p->description.addresses, digest;

	p->description.first_line = PYTHON_FIELD(u32, p->object, layout->code_first_line);
	p->code_id = tl_stack_mix(p->code * STACK_HASH_FACTOR, p->description.first_line);
	for (u32 part = 0; part < PYTHON_PARTS; part++) {
		texts[part] = PYTHON_FIELD(u64, p->object, layout->code_texts[part]);
		p->code_id = tl_stack_mix(p->code_id, texts[part]);
	}
	if (layout->minor >= FIRST_VERSIONED_MINOR) {
		p->code_id = tl_stack_mix(p->code_id, PYTHON_FIELD(u32, p->object, layout->code_version));
		return tl_stack_mix(p->code_id, p->owner);
	}
	if (texts[PART_FILE] != p->file_name) {
		p->file_name = texts[PART_FILE];
		p->file_digest = tl_python_digest(s, p->file_name, PART_FILE);
	}
	if (!p->file_digest || !(digest = tl_python_digest(s, texts[PART_NAME], PART_NAME)))
		return 0;
	p->code_id = tl_stack_mix(tl_stack_mix(p->code_id, digest), p->file_digest);
	digest = tl_python_digest(s, texts[PART_LINES], PART_LINES);
	return digest ? tl_stack_mix(p->code_id, digest) : 0;
}

/* Whether user space has the code object in hand. With `is_sent`, it has from now on. */
TL_INLINE bool tl_has_seen_code(struct python_state *p, bool is_sent)
{
	u32 slot = (p->code_id >> 32) % (SEEN_CODES / 2);
	u64 *pair = bpf_map_lookup_elem(&codes_seen, &slot), *collection = tl_seen_stack(COLLECTION_SLOT);
	u64 mark;

	if (!pair || !collection)
		return false;
	mark = p->code_id + *collection;
	if (is_sent) {
		pair[1] = pair[0];
		pair[0] = mark;
	}
	return pair[0] == mark || pair[1] == mark;
}

TL_INLINE void tl_start_sending_code(struct scratch *s)
{
	struct python_state *p = &s->unwind.python;

	p->description.record = RECORD_PYTHON_CODE;
	p->text.record = RECORD_PYTHON_TEXT;
	p->description.claim = p->text.claim = s->claim;
	p->description.id = p->text.id = p->code_id;
	p->description.file = s->unwind.languages.python.file;
	p->description.layout = s->unwind.languages.python.layout;
	p->text.part = -1;
	p->text_left = 0;
	s->unwind.phase = PHASE_PYTHON_CODE;
}

/* Sends one record of the code object in hand. Returns whether the ring was full. */
TL_API u64 tl_send_code(struct scratch *s)
{
	struct unwind_state *u;
	struct python_state *p;
	u64 size;

	if (!s)
		return 1;
	u = &s->unwind;
	p = &u->python;
	if (!p->text_left) {
		u64 part = ++p->text.part, object;

		barrier_var(part);
		if (part >= PYTHON_PARTS) {
			u->phase = PHASE_PYTHON_FRAMES;
			if (tl_ring_write(&stack_ring, &p->description, sizeof(p->description), false))
				return 1;
			tl_has_seen_code(p, true);
			return 0;
		}
		object = p->description.addresses[part];
		if (tl_is_in_python_image(u, object)) {
			p->description.addresses[part] = object - u->languages.python.bias;
			return 0;
		}
		p->description.addresses[part] = p->text.offset = 0;
		if (!tl_open_python_text(s, object, part)) {
			tl_abandon_python(u, NOTE_UNREADABLE);
			return 0;
		}
		/* The frames in the rest of such a table have no line. */
		if (part == PART_LINES && p->text_left > MAX_PYTHON_LINES && p->text_left != -1ULL)
			p->text_left = MAX_PYTHON_LINES;
		if (p->text_left > (part == PART_LINES ? MAX_PYTHON_LINES : MAX_PYTHON_NAME) ||
		    !(1 << (p->text.width & 7) & (1 << 1 | 1 << 2 | 1 << 4))) {
			tl_abandon_python(u, NOTE_CORRUPT);
			return 0;
		}
	}
	size = p->text_left;
	barrier_var(size);
	if (size > PYTHON_CHUNK)
		size = PYTHON_CHUNK;
	if (tl_read_python(p->text.bytes, size, p->text_address)) {
		tl_abandon_python(u, NOTE_UNREADABLE);
		return 0;
	}
	if (tl_ring_write(&stack_ring, &p->text, __builtin_offsetof(struct python_text, bytes) + size, false))
		return 1;
	p->text_address += size;
	p->text_left -= size;
	p->text.offset += size;
	return 0;
}
