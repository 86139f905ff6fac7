/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Fetches an action's parameters from where the site has them. */
#pragma once

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_SITES);
	__type(key, u64);
	__type(value, struct hook);
} hooks SEC(".maps");

/* What the running action's declaration does at a site. */
TL_INLINE struct hook *tl_hook_at(struct scratch *s, u32 site)
{
	u64 key = (u64)s->event.declaration << 32 | site;

	return bpf_map_lookup_elem(&hooks, &key);
}

TL_INLINE struct hook *tl_hook(struct scratch *s)
{
	return tl_hook_at(s, s->site);
}

/* Sets argument `index` of the event and its bit in `present`, if the value can be had. */
TL_API u64 tl_fetch(struct scratch *s, struct location *at, u64 index)
{
	u64 base, value, unused_bits;
	s64 *argument;

	if (!s || !at || at->kind == AT_NOWHERE)
		return 0;
	index &= MAX_ARGUMENTS - 1;
	barrier_var(index);
	argument = &s->event.arguments[index];
	base = at->kind == AT_CONSTANT ? 0 : s->regs[at->register_ & (MAX_REGISTERS - 1)];
	value = base + at->offset + s->regs[at->index & (MAX_REGISTERS - 1)] * at->scale;
	if (at->kind >= AT_MEMORY) {
		u32 size = at->kind == AT_MEMORY ? ((at->bytes - 1) & 7) + 1 : sizeof(u16);

		*argument = 0;
		if (tl_read(argument, size, value)) {
			tl_count(s->counters + COUNT_UNREADABLE_MEMORY);
			return 0;
		}
		value = at->kind == AT_MEMORY ? *argument : base + *argument;
	}
	unused_bits = (64 - 8 * at->bytes) & 63;
	value <<= unused_bits;
	*argument = at->signed_ ? (u64)((s64)value >> unused_bits) : value >> unused_bits;
	s->event.present |= 1 << index;
	return 1;
}

/* The same for `count` words in a row, with one read. Returns 0 unless it could read them all. */
TL_API u64 tl_fetch_row(struct scratch *s, struct location *at, u64 index, u64 count)
{
	if (!s || !at || index >= MAX_ARGUMENTS || count > MAX_ARGUMENTS - index)
		return 0;
	/* The verifier knows nothing of their sum, but the captures follow the arguments. */
	barrier_var(count);
	if (count > MAX_ARGUMENTS || tl_read(&s->event.arguments[index], count * sizeof(u64),
					     s->regs[at->register_ & (MAX_REGISTERS - 1)] + at->offset))
		return 0;
	s->event.present |= ((1 << count) - 1) << index;
	return 1;
}

/* Fetches the hook's parameters, as the event's arguments from `first` on. The hook may be given. */
TL_API u64 tl_fetch_parameters(struct scratch *s, struct hook *hook, u64 first)
{
	if (s && !hook)
		hook = tl_hook(s);
	if (!s || !hook)
		return 0;
	s->event.present = 0;
	s->event.function = hook->function;
	s->function_name = hook->name;
	s->function_spec = hook->spec;
	for (u32 i = 0; i < MAX_ARGUMENTS; i++) {
		if (i >= hook->parameter_count || first + i >= MAX_ARGUMENTS)
			break;
		if (i == hook->first_in_row &&
		    tl_fetch_row(s, &hook->parameters[i], first + i, hook->parameter_count - i))
			break;
		tl_fetch(s, &hook->parameters[i], first + i);
	}
	return 1;
}

TL_INLINE void tl_need_arguments(struct scratch *s)
{
	if (!s->arguments_ready) {
		s->arguments_ready = 1;
		tl_fetch_parameters(s, 0, 0);
	}
}

/* The action's parameter `index`, from 0. Junk unless tl_has_argument(). */
TL_API u64 tl_argument(struct scratch *s, u64 index)
{
	if (!s)
		return 0;
	tl_need_arguments(s);
	barrier_var(index);
	return s->event.arguments[index & (MAX_ARGUMENTS - 1)];
}

TL_API u64 tl_has_argument(struct scratch *s, u64 index)
{
	if (!s)
		return 0;
	tl_need_arguments(s);
	return s->event.present >> (index & (MAX_ARGUMENTS - 1)) & 1;
}

TL_API u64 tl_count_lost_sign(struct scratch *s)
{
	if (s)
		tl_count(s->counters + COUNT_LOST_SIGNS);
	return 0;
}

/* Which of the declaration's functions was hit. */
TL_API u64 tl_function(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_arguments(s);
	return s->event.function;
}

/* The string id of that function's name. */
TL_API u64 tl_function_name(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_arguments(s);
	return s->function_name;
}

/* The string id of its whole spec. */
TL_API u64 tl_function_spec(struct scratch *s)
{
	if (!s)
		return 0;
	tl_need_arguments(s);
	return s->function_spec;
}
