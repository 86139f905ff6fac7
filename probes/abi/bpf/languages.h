/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Finds out which language runtimes a walk has to follow. */
#pragma once

#include "cpython/frames.h"
#include "hotspot/frames.h"

/* By process. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8192);
	__type(key, u32);
	__type(value, struct languages);
} languages SEC(".maps");

/* Whether that has ever had an entry, so that other runs are spared the look-up. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u32);
} has_languages SEC(".maps");

/* A child has its parent's runtimes from its first instruction, before user space hears of it. */
TL_INLINE struct languages *tl_own_languages(void)
{
	struct task_struct___stacks *task = tl_walked_task(), *parent = task->real_parent;
	u32 pid = tl_pid();
	struct languages *found = bpf_map_lookup_elem(&languages, &pid);

	if (found || parent->self_exec_id != task->self_exec_id ||
	    parent->mm->start_stack != task->mm->start_stack)
		return found;
	pid = tl_visible_pid((u64)BPF_CORE_READ((struct task_struct___context *)bpf_get_current_task(), real_parent));
	return bpf_map_lookup_elem(&languages, &pid);
}

/* Also sets how many frames the walk may take. */
TL_API u64 tl_start_languages(struct scratch *s)
{
	u32 only = 0, *any = bpf_map_lookup_elem(&has_languages, &only);
	struct languages *found;
	struct unwind_state *u;

	if (!s)
		return 0;
	u = &s->unwind;
	u->phase = PHASE_NATIVE;
	u->has_python = u->python.marker = u->java.is_found = u->languages.java.code_size = 0;
	u->frames_left = u->definition.limit ?: DEFAULT_STACK_LIMIT;
	if (u->filter != ONLY_ALL) {
		/* One more shows that the stack was cut. */
		u->java.frames_left = ++u->frames_left;
		if (u->filter != ONLY_NATIVE)
			u->frames_left = MAX_STACK_LIMIT;
	}
	if (!any || !*any || u->snapshot.mode != MODE_AUTO || !(found = tl_own_languages()))
		return 0;
	u->languages = *found;
	u->has_python = found->python.interpreters && (u->filter == ONLY_ALL || u->filter == ONLY_PYTHON);
	return 0;
}
