/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The ids of a task that need not be the current one. */
#pragma once

#define CAPTURED_TASK_IDS 0x7461736b
TL_SHARE(u64, CAPTURED_TASK_IDS);

/* The process's id in the tracer's namespace, above the thread's. */
TL_API u64 tl_task_ids(struct scratch *s, u64 task)
{
	u64 leader = (u64)BPF_CORE_READ((struct task_struct___context *)task, group_leader);
	u64 ids = tl_visible_tid(leader) << 32 | (u32)tl_visible_tid(task);

	if (s)
		tl_capture_word(s, CAPTURE_VALUE, CAPTURED_TASK_IDS, task, ids);
	return ids;
}
