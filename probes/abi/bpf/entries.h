/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* One entry program for each way of attaching. */
#pragma once

/* A program for one site has it as a constant. */
#define ENTRY_SITE config.entry[0]
#define ENTRY_ORIGIN config.entry[1]

static long tl_find_own_claim(u32 attempt, bool *is_found)
{
	u32 index = 2 * bpf_get_smp_processor_id() + attempt;
	volatile struct claim *claim = bpf_map_lookup_elem(&claims, &index);
	struct scratch *s = bpf_map_lookup_elem(&scratches, &index);

	*is_found = claim && claim->serial & 1 && s && s->task == (u64)tl_current();
	return *is_found;
}

/*
 * Whether this hit interrupts another in the same task, which may hold the lock of a ring or a map.
 * Before Linux 6.15 those are plain spinlocks, and an action that needed one would hang the CPU.
 * Such a hit counts as missed.
 */
TL_API u64 tl_is_nested(u64 site_id)
{
	u32 key = site_id;
	struct site *site = bpf_map_lookup_elem(&sites, &key);
	bool is_found = false;

	bpf_loop(CLAIM_TRIES, tl_find_own_claim, &is_found, 0);
	if (is_found && site)
		__sync_fetch_and_add(&site->unclaimed, 1);
	return is_found;
}

TL_INLINE struct scratch *tl_enter_noting(u32 site, u32 origin, u32 *state)
{
	u64 actions = tl_admit(site, state);
	struct scratch *s;

	if (!actions || (config.is_in_locks && tl_is_nested(site)))
		return 0;
	s = tl_claim(site, actions);
	if (s) {
		s->origin = origin;
		s->task = (u64)tl_current();
	}
	return s;
}

TL_INLINE struct scratch *tl_enter(u32 site, u32 origin)
{
	u32 state;

	return tl_enter_noting(site, origin, &state);
}

/* For a context that starts with pt_regs. */
TL_INLINE void tl_copy_registers(struct scratch *s, void *ctx)
{
#pragma unroll
	for (int i = 0; i < REGISTER_COUNT; i++)
		s->regs[i] = ((volatile u64 *)ctx)[i];
}

TL_INLINE void tl_hit_with_registers(void *ctx, u32 site, u32 origin)
{
	struct scratch *s = tl_enter(site, origin);

	if (!s)
		return;
	tl_copy_registers(s, ctx);
	tl_hit(ctx, s);
}

/* A kprobe that has a perf event of its own. */
SEC("kprobe")
int tl_kprobe(void *ctx)
{
	tl_hit_with_registers(ctx, bpf_get_attach_cookie(ctx), ENTRY_ORIGIN);
	return 0;
}

#include "sampling.h"

/* The hit of a watchpoint or a fault has its address as one more register. */
#define WATCHED_ADDRESS REGISTER_COUNT
TL_SHARE(u8, WATCHED_ADDRESS);

/* In the context, the registers are followed by the event's period, and then by the address. */
TL_INLINE void tl_hit_perf_event(void *ctx)
{
	struct scratch *s = tl_enter(ENTRY_SITE, ORIGIN_SAMPLE);

	if (!s)
		return;
	tl_copy_registers(s, ctx);
	s->regs[WATCHED_ADDRESS] = ((volatile u64 *)ctx)[REGISTER_COUNT + 1];
	tl_hit(ctx, s);
}

SEC("perf_event")
int tl_sample(void *ctx)
{
	if (tl_is_sample(((volatile u64 *)ctx)[REGISTER_COUNT]))
		tl_hit_perf_event(ctx);
	return 0;
}

SEC("perf_event")
int tl_watchpoint(void *ctx)
{
	tl_hit_perf_event(ctx);
	return 0;
}

#include "entries_uprobe.h"
#include "entries_kernel.h"
