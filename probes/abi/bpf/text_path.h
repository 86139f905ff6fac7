/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Names files as /proc/PID/fd does, from the root of their mount namespace. */
#pragma once

enum path_source { SOURCE_DESCRIPTOR, SOURCE_FILE, SOURCE_PATH, SOURCE_DENTRY };
TL_SHARE_ENUM(u64, path_source, PathSource);

/* A capture's first key is this plus the source. */
#define CAPTURED_PATH 0x7061746800
/* A capture's flag: the descriptor is not open, which is no fault. */
#define PATH_ABSENT 0x100
TL_SHARE(u64, CAPTURED_PATH);
TL_SHARE(u16, PATH_ABSENT);

/*
 * A path is found from its end, so it is put together further on in the open capture:
 *
 *   | the result goes here |      "..." /usr/lib/libc.so.6 | " (deleted)" |
 *                                       ^ start            ^ PATH_END
 */
#define LONGEST_PATH 4095
#define PATH_END 12288
/* One for each name, mount or repeated attempt. */
#define MAX_PATH_STEPS 4096
#define LONGEST_PSEUDO_NAME 300

#define SOCKET_MAGIC 0x534f434b
#define PIPE_MAGIC 0x50495045
#define ANON_INODE_MAGIC 0x09041934
#define NAMESPACE_MAGIC 0x6e736673
#define PIDFD_MAGIC 0x50494446
#define DMA_BUFFER_MAGIC 0x444d4142

#define DELETED " (deleted)"

/* Eight bytes of a literal as a word, since the runtime has no section for strings. */
#define TL_BYTE(text, at, i) ((u64)(text "\0\0\0\0\0\0\0")[at + i] << 8 * i)
#define TL_WORD(text, at)                                                                        \
	(TL_BYTE(text, at, 0) | TL_BYTE(text, at, 1) | TL_BYTE(text, at, 2) | TL_BYTE(text, at, 3) | \
	 TL_BYTE(text, at, 4) | TL_BYTE(text, at, 5) | TL_BYTE(text, at, 6) | TL_BYTE(text, at, 7))
#define TL_LETTERS(text) TL_WORD(text, 0), sizeof(text) - 1

TL_HIDDEN u64 tl_path_offsets(struct scratch *s, const struct path_offsets *offsets)
{
	__builtin_memcpy(&s->text.path.at, __builtin_assume_aligned(offsets, 8), sizeof(*offsets));
	return 0;
}

/* A word of the kernel's memory. If there is none, the path is unreadable. */
TL_API u64 tl_path_word(struct scratch *s, u64 address)
{
	u64 word;

	if (bpf_probe_read_kernel(&word, sizeof(word), (void *)address) && s)
		s->text.path.flags |= READ_UNREADABLE;
	return word;
}

#define TL_MEMBER(object, member) tl_path_word(s, (object) + s->text.path.at.member)

/* The file behind one of the current task's descriptors, or 0. */
TL_INLINE u64 tl_open_file(struct scratch *s, u64 descriptor)
{
	u64 files = TL_MEMBER(bpf_get_current_task(), task_files);
	u64 table = files ? TL_MEMBER(files, files_table) : 0;

	if (!table || descriptor >= (u32)TL_MEMBER(table, table_size))
		return 0;
	return tl_path_word(s, TL_MEMBER(table, table_files) + descriptor * sizeof(u64));
}

/* The open capture's byte `at`. Half a capture from there is in bounds. */
TL_INLINE u8 *tl_path_at(struct scratch *s, u64 at)
{
	barrier_var(at);
	return &tl_capture_at(s, s->event.capture_bytes)->bytes[at & (MAX_CAPTURE / 2 - 1)];
}

/* These three put something before the text so far. This one puts the low `count` bytes of a word. */
TL_API u64 tl_path_prepend(struct scratch *s, u64 word, u64 count)
{
	if (!s)
		return 0;
	*(u64 *)tl_path_at(s, s->text.path.start - sizeof(word)) = word << ((64 - 8 * count) & 63);
	s->text.path.start -= count;
	return 0;
}

TL_API u64 tl_path_prepend_string(struct scratch *s, u64 string)
{
	u64 length;

	if (!s || !string)
		return 0;
	length = bpf_probe_read_kernel_str(tl_path_at(s, 0), LONGEST_PATH, (void *)string) - 1;
	barrier_var(length);
	if (length > LONGEST_PSEUDO_NAME) {
		s->text.path.flags |= READ_UNREADABLE;
		return 0;
	}
	s->text.path.start -= length;
	bpf_probe_read_kernel(tl_path_at(s, s->text.path.start), length, tl_path_at(s, 0));
	return 0;
}

/* As in ":[1234]". */
TL_API u64 tl_path_prepend_number(struct scratch *s, u64 number)
{
	tl_path_prepend(s, TL_LETTERS("]"));
#pragma nounroll
	for (u32 digits = 0; digits < MOST_DIGITS; digits++) {
		tl_path_prepend(s, '0' + number % 10, 1);
		number /= 10;
		if (!number)
			break;
	}
	return tl_path_prepend(s, TL_LETTERS(":["));
}

/*
 * Names a file that is in no directory. The kernel calls a function of its file system for that.
 * Gives 1 if the name is to end in " (deleted)".
 */
TL_API u64 tl_path_of_pseudo_file(struct scratch *s, u64 dentry)
{
	u64 inode, name, magic;

	if (!s)
		return 0;
	inode = TL_MEMBER(dentry, dentry_inode);
	name = TL_MEMBER(dentry, dentry_name);
	magic = TL_MEMBER(TL_MEMBER(dentry, dentry_super), super_magic);
	if (magic == SOCKET_MAGIC || magic == PIPE_MAGIC || magic == NAMESPACE_MAGIC)
		tl_path_prepend_number(s, TL_MEMBER(inode, inode_number));
	switch (magic) {
	case SOCKET_MAGIC:
		return tl_path_prepend(s, TL_LETTERS("socket")), 0;
	case PIPE_MAGIC:
		return tl_path_prepend(s, TL_LETTERS("pipe")), 0;
	case NAMESPACE_MAGIC:
		name = TL_MEMBER(TL_MEMBER(inode, inode_private), namespace_operations);
		return tl_path_prepend_string(s, TL_MEMBER(name, namespace_name)), 0;
	case PIDFD_MAGIC:
		tl_path_prepend(s, TL_LETTERS("[pidfd]"));
		name = 0;
		/* fallthrough */
	case ANON_INODE_MAGIC:
		tl_path_prepend_string(s, name);
		tl_path_prepend(s, TL_LETTERS("inode:"));
		return tl_path_prepend(s, TL_LETTERS("anon_")), 0;
	case DMA_BUFFER_MAGIC:
		tl_path_prepend_string(s, TL_MEMBER(TL_MEMBER(dentry, dentry_private), buffer_name));
		tl_path_prepend(s, TL_LETTERS(":"));
	}
	tl_path_prepend_string(s, name);
	tl_path_prepend(s, TL_LETTERS("/"));
	return magic != DMA_BUFFER_MAGIC;
}

/* Moves up by one mount or one directory. Gives 1 when the walk is over. */
TL_API u64 tl_path_step(struct scratch *s)
{
	u64 dentry, parent, name, length;
	struct path_walk *walk;
	u32 sequence;
	long failure;

	if (!s)
		return 1;
	walk = &s->text.path;
	dentry = walk->dentry;
	if (walk->flags & READ_UNREADABLE)
		return 1;
	if (dentry == walk->root) {
		parent = walk->mount ? TL_MEMBER(walk->mount, mount_parent) : 0;
		if (parent == walk->mount) {
			walk->flags &= ~READ_CUT;
			return 1;
		}
		walk->dentry = TL_MEMBER(walk->mount, mount_point);
		walk->mount = parent;
		walk->root = TL_MEMBER(parent + walk->at.mount_public, mount_root);
		return 0;
	}

	sequence = TL_MEMBER(dentry, dentry_sequence);
	parent = TL_MEMBER(dentry, dentry_parent);
	name = TL_MEMBER(dentry, dentry_name);
	length = (u32)TL_MEMBER(dentry, dentry_name_length);
	barrier_var(length);
	if (length >= LONGEST_PATH || PATH_END - walk->start + length >= LONGEST_PATH)
		return 1;
	failure = bpf_probe_read_kernel(tl_path_at(s, walk->start - length), length, (void *)name);
	/* A rename is under way, and the name may be half of each. */
	if (sequence & 1 || sequence != (u32)TL_MEMBER(dentry, dentry_sequence))
		return 0;
	/* A top that is not the mount's: the file has been moved out of what the mount shows. */
	if (failure || parent == dentry)
		walk->flags |= READ_UNREADABLE;
	walk->start -= length;
	walk->dentry = parent;
	return tl_path_prepend(s, TL_LETTERS("/")), 0;
}

static long tl_path_turn(u32 index, struct scratch **s)
{
	return tl_path_step(*s) != 0;
}

/* Names the dentry that the walk is at. Gives 1 if the name is to end in " (deleted)". */
TL_INLINE u64 tl_path_of_dentry(struct scratch *s)
{
	struct path_walk *walk = &s->text.path;
	u64 dentry = walk->dentry, operations = TL_MEMBER(dentry, dentry_operations);
	bool is_top = TL_MEMBER(dentry, dentry_parent) == dentry;
	struct scratch *state = s;

	if (operations && TL_MEMBER(operations, operations_name) && (!is_top || dentry != walk->root))
		return tl_path_of_pseudo_file(s, dentry);
	/* Until the walk gets to the root. */
	walk->flags |= READ_CUT;
	bpf_loop(MAX_PATH_STEPS, tl_path_turn, &state, 0);
	if (walk->flags & READ_CUT)
		tl_path_prepend(s, TL_LETTERS("..."));
	else if (walk->start == PATH_END)
		tl_path_prepend(s, TL_LETTERS("/"));
	return !is_top && !TL_MEMBER(dentry, dentry_hashed);
}

/* Sets where the walk starts. */
TL_API u64 tl_path_begin(struct scratch *s, u64 source, u64 object)
{
	struct path_walk *walk;
	u64 mount;

	if (!s)
		return 0;
	walk = &s->text.path;
	walk->start = PATH_END;
	if (source == SOURCE_DENTRY) {
		walk->dentry = object;
		walk->mount = 0;
		walk->root = TL_MEMBER(TL_MEMBER(object, dentry_super), super_root);
		return 0;
	}
	if (source != SOURCE_PATH)
		object += walk->at.file_path;
	mount = TL_MEMBER(object, path_mount);
	walk->dentry = TL_MEMBER(object, path_dentry);
	walk->mount = mount - walk->at.mount_public;
	walk->root = TL_MEMBER(mount, mount_root);
	return 0;
}

/* Gives a string. tl_path_offsets() must come first. */
TL_API u64 tl_path(struct scratch *s, u64 source, u64 subject, u64 flags)
{
	u64 object, length;

	if (!s || !tl_read_open(s, CAPTURE_VALUE, CAPTURED_PATH + source, subject, flags))
		return TEXT_NO_ROOM;
	s->text.path.flags = flags;
	object = source == SOURCE_DESCRIPTOR ? tl_open_file(s, subject) : subject;
	length = 0;
	if (object) {
		tl_path_begin(s, source, object);
		length = tl_path_of_dentry(s) ? sizeof(DELETED) - 1 : 0;
	}
	/* Another thread may have closed it meanwhile, and then the file's memory is anybody's. */
	if (!object || (source == SOURCE_DESCRIPTOR && tl_open_file(s, subject) != object)) {
		tl_read_close(s, 0, PATH_ABSENT);
		return TEXT_NIL;
	}
	*(u64 *)tl_path_at(s, PATH_END) = TL_WORD(DELETED, 0);
	*(u64 *)tl_path_at(s, PATH_END + 8) = TL_WORD(DELETED, 8);
	length += PATH_END - s->text.path.start;
	barrier_var(length);
	if (length < PATH_END / 2)
		bpf_probe_read_kernel(tl_path_at(s, 0), length, tl_path_at(s, s->text.path.start));
	return tl_read_close(s, length, s->text.path.flags);
}
