/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Aggregations. A table is two hash maps, of which an epoch picks the one that programs update.
 * User space moves the epoch on, waits for programs in flight, and empties the other.
 */
#pragma once

#define SIGN_BIT (1ULL << 63)

/* Offsets from an aggregation's or a map's first counter. */
enum store_counter { STORE_DROPPED, STORE_KEYLESS };
TL_SHARE_ALL(u32, store_counter);

/* What an update has to keep, beside the count. */
enum keep { KEEP_SUM = 1, KEEP_MIN = 2, KEEP_MAX = 4, KEEP_ABOVE_FLOOR = 8 };
TL_SHARE_ALL(s64, keep);

struct summary {
	u64 order; /* of insertion, so that the keys that fit are the first ones */
	u64 count, sum;
	u64 min, max; /* coded so that each starts at zero and only rises */
};
TL_SHARE_STRUCT(summary, SummaryRow);

struct update {
	u64 epoch_cell, inserted_cell, floor_cell, counters;
	s64 value;
	u64 share; /* the start of the table's key: 0, or for a busy key the CPU plus one */
	u64 key[]; /* the aggregation and the keys' tags, the bin, the keys' bits */
};
TL_SHARE_HEADER(update, UpdateHeader, key);

TL_API u64 tl_logarithmic_bin(s64 value)
{
	u64 size = value < 0 ? -(u64)value : value, rest = size >> 6, shift = 0, bin;

	/* Without branches, which would each double the verifier's work. */
	for (u64 step = 32; step; step /= 2) {
		u64 is_above = -(rest >> step);

		barrier_var(is_above);
		is_above = (s64)is_above >> 63;
		shift += step & is_above;
		rest >>= step & is_above;
	}
	bin = (shift << 6) + (size >> shift);
	return value < 0 ? -bin : bin;
}

TL_API u64 tl_linear_bin(s64 value, s64 low, s64 high, u64 step)
{
	if (value < low)
		return -1;
	if (value >= high)
		return 0x7fffffff;
	return ((u64)value - (u64)low) / step;
}

/* A count without keys needs no table. */
TL_API u64 tl_count_keyless(struct scratch *s, u64 counters)
{
	if (!s)
		return 0;
	s->event.effects_done++;
	tl_count(counters + STORE_KEYLESS);
	return 0;
}

/* An attempt fails only if another CPU sets a new record within the same few nanoseconds. */
TL_INLINE bool tl_raise(u64 *record, u64 value)
{
	u64 known = *(volatile u64 *)record;

	for (int attempt = 0; attempt < 16; attempt++) {
		u64 found;

		if (known >= value)
			return true;
		found = __sync_val_compare_and_swap(record, known, value);
		if (found == known)
			return true;
		known = found;
	}
	return false;
}

/* The table's entry for an update's key and share, new if there is none. */
TL_INLINE struct summary *tl_table_entry(void *map, struct update *update)
{
	struct summary *summary = bpf_map_lookup_elem(map, &update->share), fresh = {};
	u32 index = update->inserted_cell;
	u64 *inserted;

	if (summary)
		return summary;
	inserted = bpf_map_lookup_elem(&cells, &index);
	if (!inserted)
		return 0;
	fresh.order = __sync_fetch_and_add(inserted, 1);
	/* If this fails because another CPU was first, that is as good. */
	bpf_map_update_elem(map, &update->share, &fresh, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, &update->share);
}

/* After so many updates, a key gets an entry for each CPU, so that they write no common memory. */
#define BUSY_KEY_UPDATES 1024
TL_SHARE(u64, BUSY_KEY_UPDATES);

TL_INLINE struct summary *tl_summary(void *map, struct update *update)
{
	u64 own_share = bpf_get_smp_processor_id() + 1;
	struct summary *common, *own;

	update->share = own_share;
	own = bpf_map_lookup_elem(map, &update->share);
	if (own)
		return own;
	update->share = 0;
	common = tl_table_entry(map, update);
	if (!common || common->count < BUSY_KEY_UPDATES)
		return common;
	update->share = own_share;
	return tl_table_entry(map, update) ?: common;
}

TL_HIDDEN u64 tl_aggregate(struct scratch *s, void *even, void *odd, struct update *update,
			   u64 keep)
{
	u64 epoch = tl_cell(update->epoch_cell), rank = update->value ^ SIGN_BIT;
	struct summary *summary;

	s->event.effects_done++;
	/* After the epoch, because take() lowers the floor before it moves the epoch on. */
	if (keep & KEEP_ABOVE_FLOOR && rank < tl_cell(update->floor_cell))
		return 0;
	summary = tl_summary(epoch & 1 ? odd : even, update);
	if (!summary || (keep & KEEP_MIN && !tl_raise(&summary->min, ~rank)) ||
	    (keep & KEEP_MAX && !tl_raise(&summary->max, rank))) {
		tl_count(update->counters + STORE_DROPPED);
		return 0;
	}
	if (keep & KEEP_SUM)
		__sync_fetch_and_add(&summary->sum, update->value);
	__sync_fetch_and_add(&summary->count, 1);
	return 0;
}
