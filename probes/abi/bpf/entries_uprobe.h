/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The entries for uprobes. */
#pragma once

#include "detours.h"

/*
 * From Linux 6.13, a function with a frame of over 48 bytes gets one stack for each CPU. Uprobe
 * programs are preempted, so hits would overwrite each other's variables. A program that holds a
 * tail call keeps the task's stack, even if the verifier then drops the call as unreachable.
 * The build checks that each uprobe entry has one.
 */
TL_INLINE void tl_keep_task_stack(void)
{
	if (!config.claim_count)
		asm volatile("call %0" : : "i"(BPF_FUNC_tail_call) : "r0", "r1", "r2", "r3", "r4", "r5");
}

TL_INLINE void tl_hit_uprobe(void *ctx, u32 site)
{
	u32 state = 0;
	struct scratch *s = tl_enter_noting(site, ENTRY_ORIGIN, &state);

	if (s) {
		tl_copy_registers(s, ctx);
		if (state & SITE_HAS_UNDO)
			tl_undo(s, site);
		tl_hit(ctx, s);
	}
	tl_keep_task_stack();
}

/* A uprobe that has a perf event of its own. */
SEC("uprobe")
int tl_uprobe(void *ctx)
{
	tl_hit_uprobe(ctx, ENTRY_SITE ?: bpf_get_attach_cookie(ctx));
	return 0;
}

SEC("uprobe.multi")
int tl_uprobe_multi(void *ctx)
{
	tl_hit_uprobe(ctx, bpf_get_attach_cookie(ctx));
	return 0;
}

struct fetch_insn___entries {
	unsigned long immediate;
} TL_KERNEL_STRUCT;

struct probe_arg___entries {
	struct fetch_insn___entries *code;
} TL_KERNEL_STRUCT;

struct trace_probe___entries {
	struct probe_arg___entries args[1];
} TL_KERNEL_STRUCT;

struct trace_uprobe___entries {
	struct trace_probe___entries tp;
} TL_KERNEL_STRUCT;

struct uprobe_dispatch_data___entries {
	struct trace_uprobe___entries *tu;
} TL_KERNEL_STRUCT;

struct uprobe_task___entries {
	unsigned long vaddr;
} TL_KERNEL_STRUCT;

struct trace_event_call___entries {
	int perf_refcount;
} TL_KERNEL_STRUCT;

struct perf_event___entries {
	struct trace_event_call___entries *tp_event;
} TL_KERNEL_STRUCT;

struct file___entries {
	void *private_data;
} TL_KERNEL_STRUCT;

struct fdtable___entries {
	struct file___entries **fd;
} TL_KERNEL_STRUCT;

struct files_struct___entries {
	struct fdtable___entries *fdt;
} TL_KERNEL_STRUCT;

struct task_struct___uprobe {
	struct uprobe_task___entries *utask;
	struct files_struct___entries *files;
} TL_KERNEL_STRUCT;

/*
 * The sites of one tracefs event share a cookie, so each is defined with its id as a constant
 * argument. While a site's handler runs, the task's `vaddr` leads to its definition.
 */
SEC("uprobe")
int tl_uprobe_event(void *ctx)
{
	struct task_struct___uprobe *task = (void *)bpf_get_current_task_btf();
	struct uprobe_dispatch_data___entries *dispatch = (void *)task->utask->vaddr;
	struct trace_uprobe___entries *definition = BPF_CORE_READ(dispatch, tu);
	struct probe_arg___entries *argument = (void *)&definition->tp.args;

	tl_hit_uprobe(ctx, BPF_CORE_READ(argument, code, immediate));
	return 0;
}

/* Asked by tracefs/users.rs. */
struct users_question {
	u64 descriptor;
	u64 event;
};
TL_SHARE_STRUCT(users_question, UsersQuestion);

/*
 * How many perf events are open on a trace event, or -1. Given no event, it first finds that of
 * one of the caller's descriptors.
 */
SEC("syscall")
int tl_event_users(struct users_question *question)
{
	struct trace_event_call___entries *event = (void *)question->event;
	int users;

	if (!event) {
		struct task_struct___uprobe *task = (void *)bpf_get_current_task();
		struct file___entries **files = BPF_CORE_READ(task, files, fdt, fd), *file;
		struct perf_event___entries *perf;

		bpf_probe_read_kernel(&file, sizeof(file), files + question->descriptor);
		perf = BPF_CORE_READ(file, private_data);
		event = BPF_CORE_READ(perf, tp_event);
		question->event = (u64)event;
	}
	return BPF_CORE_READ_INTO(&users, event, perf_refcount) ? -1 : users;
}
