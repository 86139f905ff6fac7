/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/*
 * Where global variables are, in a process and in the kernel.
 *
 * A file is found among the process's mappings by its inode, so this needs nothing of the loader,
 * and cannot take one file for another. bpf_find_vma() fails too often, so the tree is read here,
 * without its lock. What a race can spoil is checked, and then counts as not found.
 */
#pragma once

struct maple_tree___globals {
	void *ma_root;
} TL_KERNEL_STRUCT;

struct mm_struct___globals {
	struct maple_tree___globals mm_mt;
	unsigned long start_code, exec_vm;
} TL_KERNEL_STRUCT;

struct vm_area_struct___globals {
	unsigned long vm_pgoff;
} TL_KERNEL_STRUCT;

/* A node is its parent, its pivots, then one more slot than those. A pointer to it has its kind. */
#define NODE_KIND(pointer) ((pointer) >> 3 & 15)
#define NODE_LEAF 1
#define NODE_WITH_GAPS 3
#define MOST_PIVOTS 15
#define PIVOTS_WITH_GAPS 9
#define DEEPEST_TREE 8

TL_INLINE u64 tl_kernel_word(u64 address)
{
	return tl_saved_word((void *)address, 0);
}

/* The mapping at an address, which is negative, or else the start of the gap that is there. */
TL_INLINE s64 tl_mapping_at(u64 mm, u64 address)
{
	u64 entry = (u64)BPF_CORE_READ((struct mm_struct___globals *)mm, mm_mt.ma_root), lowest = 0;
	u64 pivots[MOST_PIVOTS];

#pragma nounroll
	for (int depth = 0; depth < DEEPEST_TREE; depth++) {
		u64 node = entry & ~255ULL, kind = NODE_KIND(entry), index = 0, is_below = 1;
		u64 count = kind == NODE_WITH_GAPS ? PIVOTS_WITH_GAPS : MOST_PIVOTS;

		if (bpf_probe_read_kernel(pivots, sizeof(pivots), (void *)node + 8))
			break;
		/* Without branches, for the verifier. A zero or a slot ends the pivots too. */
#pragma unroll
		for (int i = 0; i < MOST_PIVOTS; i++) {
			is_below &= ((pivots[i] - address) & ~pivots[i] & -pivots[i]) >> 63;
			barrier_var(is_below);
			index += is_below;
		}
		if (index)
			lowest = tl_kernel_word(node + 8 * index) + 1;
		entry = tl_kernel_word(node + 8 * (1 + count + index));
		if (kind == NODE_LEAF)
			return entry ?: lowest;
	}
	return 0;
}

#define CODE_FOUND (1ULL << 62)

/*
 * If the mapping at `address` has this offset of the file as code: its address, and CODE_FOUND.
 * Otherwise, where that mapping or gap starts.
 */
TL_API u64 tl_code_near(u64 mm, u64 address, u64 inode, u64 offset)
{
	s64 found = tl_mapping_at(mm, address);
	struct vm_area_struct___stacks *mapping = (void *)found;
	u64 start, end, within;

	if (found >= 0)
		return found & (CODE_FOUND - 1);
	start = BPF_CORE_READ(mapping, vm_start) & (CODE_FOUND - 1);
	if (!(BPF_CORE_READ(mapping, vm_flags) & MAPPING_IS_EXECUTABLE) ||
	    (u64)BPF_CORE_READ(mapping, vm_file, f_inode) != inode)
		return start;
	end = BPF_CORE_READ(mapping, vm_end);
	/* The low bits of `offset` are the shift of a page. */
	within = (offset >> 8) -
		 (BPF_CORE_READ((struct vm_area_struct___globals *)found, vm_pgoff) << (offset & 63));
	if (within >= end - start || address - start >= end - start || (u64)BPF_CORE_READ(mapping, vm_mm) != mm)
		return start;
	return (start + within) | CODE_FOUND;
}

/* Mappings and gaps. This bounds a search to a few milliseconds. */
#define MOST_MAPPINGS_SEARCHED 16384

struct code_search {
	u64 mm, inode, offset, result;
};

/* From the top down, which is the order in which libraries are loaded. */
static long tl_search_lower(u32 step, struct code_search *search)
{
	u64 above = search->result;

	search->result = tl_code_near(search->mm, above - 1, search->inode, search->offset);
	return !search->result || search->result >= above;
}

#define CODE_PLACES 4096
/* A program stays where it is. A library is looked for again, where it was last. */
#define CODE_STAYS (1ULL << 61)
#define CODE_ADDRESS(place) ((place) & (CODE_STAYS - 1))
/* A race can make one search miss. After so many, none is made until the process maps other code. */
#define MISSES_BELIEVED 3

/* `check` ties the place to a process and a file, so a torn or a foreign entry is not used. */
struct code_place {
	u64 check;
	u64 place; /* without CODE_FOUND: the pages of code that the process had, and two bits of misses */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CODE_PLACES);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct code_place));
} code_places SEC(".maps");

TL_INLINE u64 tl_find_code(u64 mm, u64 inode, u64 offset, u64 last, u64 running)
{
	struct code_search search = { mm, inode, offset, CODE_STAYS };
	struct mm_struct___globals *space = (void *)mm;
	u64 place, pages;

	if (last & CODE_FOUND && (place = tl_code_near(mm, CODE_ADDRESS(last), inode, offset)) & CODE_FOUND)
		return place;
	if ((place = tl_code_near(mm, BPF_CORE_READ(space, start_code), inode, offset)) & CODE_FOUND)
		return place | CODE_STAYS;
	if ((place = tl_code_near(mm, CODE_ADDRESS(running), inode, offset)) & CODE_FOUND)
		return place;
	pages = BPF_CORE_READ(space, exec_vm) << 2;
	if (last == (pages | MISSES_BELIEVED))
		return last;
	bpf_loop(MOST_MAPPINGS_SEARCHED, tl_search_lower, &search, 0);
	if (search.result & CODE_FOUND)
		return search.result;
	return (last & ~3ULL) == pages ? last + 1 : pages | 1;
}

/*
 * Where the event's process has a byte of a file's code, or 0. `offset` is that byte's, above eight
 * bits for the shift of a page. Lua finds the result by the inode.
 */
TL_API u64 tl_code_address(struct scratch *s, u64 inode, u64 offset)
{
	struct task_struct___stacks *task = tl_walked_task();
	u64 mm = (u64)BPF_CORE_READ((struct task_struct___stacks *)bpf_get_current_task(), mm), key, place;
	volatile struct code_place *known;
	u32 slot;

	key = tl_stack_mix(tl_stack_mix(tl_code_owner(), task->group_leader->start_time), mm);
	key = tl_stack_mix(key, inode);
	slot = (key >> 32) % CODE_PLACES;
	known = bpf_map_lookup_elem(&code_places, &slot);
	if (!s || !known)
		return 0;
	place = known->place;
	if (known->check != tl_stack_mix(key, place))
		place = 0;
	if (mm && !(place & CODE_STAYS)) {
		u64 last = place;

		place = tl_find_code(mm, inode, offset, last, s->regs[REG_IP]);
		if (place != last) {
			known->place = place;
			known->check = tl_stack_mix(key, place);
		}
	}
	place = place & CODE_FOUND ? CODE_ADDRESS(place) : 0;
	if (!place)
		tl_count(s->counters + COUNT_UNREADABLE_MEMORY);
	tl_capture_word(s, CAPTURE_VALUE, inode, 0, place);
	return place;
}

/* No inode is at this address. */
#define THREAD_POINTER_KEY 0x746c73
TL_SHARE(u64, THREAD_POINTER_KEY);

/* What the thread's own variables are counted from, or 0 before it has any. */
TL_API u64 tl_thread_variables(struct scratch *s)
{
	u64 pointer = THREAD_POINTER(tl_walked_task());

	if (s)
		tl_capture_word(s, CAPTURE_VALUE, THREAD_POINTER_KEY, 0, pointer);
	return pointer;
}

/* Asked by inspector.rs: turns an address in the caller into the inode that is mapped there, or 0. */
SEC("syscall")
int tl_inode_at(u64 *word)
{
	struct task_struct___stacks *task = (void *)bpf_get_current_task();
	struct vm_area_struct___stacks *mapping = (void *)tl_mapping_at((u64)BPF_CORE_READ(task, mm), *word);

	*word = BPF_CORE_READ(mapping, vm_start) == *word ? (u64)BPF_CORE_READ(mapping, vm_file, f_inode) : 0;
	return 0;
}

#define PEEK_WORDS 32
TL_SHARE(usize, PEEK_WORDS);

/* Likewise: turns an address and a size into the kernel's bytes there. Returns 0 on success. */
SEC("syscall")
int tl_peek(volatile u64 *words)
{
	u64 bytes[PEEK_WORDS] = {}, address = words[0], size = words[1];

	barrier_var(size);
	if (size > sizeof(bytes) || bpf_probe_read_kernel(bytes, size, (void *)address))
		return -1;
#pragma unroll
	for (int i = 0; i < PEEK_WORDS; i++)
		words[i] = bytes[i];
	return 0;
}
