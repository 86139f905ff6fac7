/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The part of the scratch that string operations use. */
#pragma once

#define READ_AHEAD_BYTES 64
TL_SHARE(u64, READ_AHEAD_BYTES);

/* The memory that was last read ahead. */
struct read_ahead {
	u64 serial; /* of the hit */
	u64 address, length;
	u8 bytes[READ_AHEAD_BYTES + sizeof(u64)] __attribute__((aligned(8)));
};

/*
 * Where this kernel has the members that a path is made from. Generated code passes them, since
 * relocations would be paid for at the load of every program, whether it names files or not.
 */
struct path_offsets {
	u16 task_files, files_table, table_size, table_files, file_path, path_mount, path_dentry;
	u16 dentry_sequence, dentry_hashed, dentry_parent, dentry_name, dentry_name_length;
	u16 dentry_inode, dentry_operations, dentry_super, dentry_private, operations_name;
	u16 mount_public, mount_root, mount_parent, mount_point, super_magic, super_root;
	u16 inode_number, inode_private, namespace_operations, namespace_name, buffer_name;
};
TL_SHARE_STRUCT(path_offsets, PathOffsets);

struct path_walk {
	struct path_offsets at;
	u64 dentry;
	u64 mount; /* a struct mount, or 0 to stay in the dentry's file system */
	u64 root;  /* the dentry at the top of that */
	u64 start; /* of the text, which grows towards the front */
	u64 flags; /* for the capture */
};

struct text_state {
	struct read_ahead ahead;
	struct path_walk path;
	/* The results of loops are here, where no verifier takes them for constants. */
	u64 differs;
	u64 found;
};
