/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* cgroup_path() and container(). Both are read at the hit, since the cgroup may be gone right after. */
#pragma once

#define CAPTURED_CGROUP_PATH 0x6367726f7570
#define CAPTURED_CONTAINER 0x636f6e7461696e
#define NO_CONTAINER TEXT_NIL
TL_SHARE(u64, CAPTURED_CGROUP_PATH);
TL_SHARE(u64, CAPTURED_CONTAINER);
TL_SHARE(s64, NO_CONTAINER);

/* With its zero, as in /proc/PID/cgroup. */
#define LONGEST_CGROUP_PATH 4096
#define CONTAINER_ID_LENGTH 64

/* Both walks fill the open capture. */
struct cgroup_walk {
	struct scratch *s;
	u64 cgroup, level;
};

TL_INLINE struct capture *tl_start_cgroup_walk(struct cgroup_walk *walk, struct scratch *s, u64 key)
{
	struct cgroup___cgroups *cgroup = tl_cgroup_of((void *)bpf_get_current_task());
	struct capture *capture = tl_capture_open(s, CAPTURE_VALUE, key, 0);

	walk->s = s;
	walk->cgroup = (u64)cgroup;
	walk->level = BPF_CORE_READ(cgroup, level);
	if (capture)
		capture->length = 0;
	return capture;
}

TL_INLINE const char *tl_ancestor_name(u64 cgroup, u64 level)
{
	struct kernfs_node___cgroups *node = (void *)tl_ancestor_node((void *)cgroup, level);

	return BPF_CORE_READ(node, name);
}

/* Returns whether the path is too long to go on. */
TL_API u64 tl_add_cgroup_name(struct scratch *s, u64 cgroup, u64 level)
{
	struct capture *path;
	u8 *end;
	long size;

	if (!s)
		return 1;
	path = tl_capture_at(s, s->event.capture_bytes);
	end = &path->bytes[path->length & (LONGEST_CGROUP_PATH - 1)];
	*end = '/';
	size = bpf_probe_read_kernel_str(end + 1, LONGEST_CGROUP_PATH, tl_ancestor_name(cgroup, level));
	path->length += size > 0 ? size : 1;
	return path->length >= LONGEST_CGROUP_PATH;
}

static long tl_add_next_cgroup_name(u32 index, struct cgroup_walk *walk)
{
	return tl_add_cgroup_name(walk->s, walk->cgroup, index + 1) != 0;
}

TL_API u64 tl_cgroup_path(struct scratch *s)
{
	struct cgroup_walk walk;
	struct capture *path = s ? tl_start_cgroup_walk(&walk, s, CAPTURED_CGROUP_PATH) : 0;

	if (!path)
		return TEXT_NO_ROOM;
	path->bytes[0] = '/';
	bpf_loop(walk.level, tl_add_next_cgroup_name, &walk, 0);
	if (path->length >= LONGEST_CGROUP_PATH)
		return tl_read_close(s, LONGEST_CGROUP_PATH - 1, READ_CUT);
	return tl_read_close(s, path->length ?: 1, 0);
}

#define EACH_BYTE(byte) ((byte) * 0x0101010101010101ULL)
/* The top bit of each byte that is in the range, if all eight are ASCII. */
#define BYTES_WITHIN(word, low, high) (((word) + EACH_BYTE(0x80 - (low))) & ~((word) + EACH_BYTE(0x7f - (high))))
/* As the high six bytes of a word. */
#define ENDING_SCOPE 0x65706f63732eULL	/* .scope */
#define ENDING_CONMON 0x6e6f6d6e6f63ULL /* conmon */

TL_INLINE bool tl_is_container_id(const u8 *text)
{
	u64 are_digits = EACH_BYTE(0x80);

#pragma unroll
	for (u32 i = 0; i < CONTAINER_ID_LENGTH / 8; i++) {
		u64 word = ((const u64 *)text)[i];

		are_digits &= ~word & (BYTES_WITHIN(word, '0', '9') | BYTES_WITHIN(word, 'a', 'f'));
	}
	return are_digits == EACH_BYTE(0x80);
}

/* Mirrors id_in_name() of cgroup/mod.rs. Returns whether the capture now has an id. */
TL_API u64 tl_take_container_id(struct scratch *s, u64 cgroup, u64 level)
{
	struct capture *capture;
	u8 *name, *id;
	s64 length;

	if (!s)
		return 1;
	capture = tl_capture_at(s, s->event.capture_bytes);
	/* What comes before the name lets a bare id pass for one that follows a runtime's name. */
	name = capture->bytes + 8;
	*(u64 *)capture->bytes = EACH_BYTE('-');
	length = bpf_probe_read_kernel_str(name, LONGEST_CGROUP_PATH, tl_ancestor_name(cgroup, level)) - 1;
	if (length < CONTAINER_ID_LENGTH)
		return 0;
	if (*(u64 *)&name[(length - 8) & (LONGEST_CGROUP_PATH - 1)] >> 16 == ENDING_SCOPE)
		length -= 6;
	if (length < CONTAINER_ID_LENGTH)
		return 0;
	length -= CONTAINER_ID_LENGTH;
	barrier_var(length);
	id = &name[length & (LONGEST_CGROUP_PATH - 1)];
	if ((id[-1] != '-' && id[-1] != ':') || *(u64 *)(id - 8) << 8 >> 16 == ENDING_CONMON ||
	    !tl_is_container_id(id))
		return 0;
#pragma unroll
	for (u32 i = 0; i < CONTAINER_ID_LENGTH / 8; i++)
		((volatile u64 *)capture->bytes)[i] = ((volatile u64 *)id)[i];
	capture->length = CONTAINER_ID_LENGTH;
	return 1;
}

static long tl_try_next_cgroup_name(u32 index, struct cgroup_walk *walk)
{
	return tl_take_container_id(walk->s, walk->cgroup, walk->level - index) != 0;
}

/* Outside any container, Lua finds an empty capture. */
TL_API u64 tl_container(struct scratch *s)
{
	struct cgroup_walk walk;
	struct capture *id = s ? tl_start_cgroup_walk(&walk, s, CAPTURED_CONTAINER) : 0;
	u64 text;

	if (!id)
		return TEXT_NO_ROOM;
	bpf_loop(walk.level, tl_try_next_cgroup_name, &walk, 0);
	text = tl_read_close(s, id->length, 0);
	return id->length ? text : NO_CONTAINER;
}
