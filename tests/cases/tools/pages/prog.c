#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common.h"

#define MB (1L << 20)
#define MAP(size, access) mmap(0, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
#define TOUCH(start, size) for (long at = 0; at < (size); at += 4096) ((volatile char *)(start))[at] = 1
#define FILLED(size) ({ char *it = MAP(size, PROT_READ | PROT_WRITE); TOUCH(it, size); it; })

FN void leaks(void) { FILLED(32 * MB); }
FN void gives_back(void) { munmap(FILLED(64 * MB), 64 * MB); KEEP; }
FN void keeps_the_ends(void) { munmap(FILLED(16 * MB) + 4 * MB, 8 * MB); KEEP; }
FN void advises(void) { madvise(FILLED(24 * MB), 24 * MB, MADV_DONTNEED); KEEP; }
FN void reserves(void) { munmap(MAP(1L << 37, PROT_NONE), 1L << 36); KEEP; }
FN char *starts(void) { return FILLED(12 * MB); }
FN void moves(char *block) { mremap(block, 12 * MB, 48 * MB, MREMAP_MAYMOVE); KEEP; }
FN void grows_the_heap(void) { char *start = sbrk(20 * MB); TOUCH(start, 20 * MB); sbrk(-16 * MB); KEEP; }

int main(void)
{
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	leaks(), gives_back(), keeps_the_ends(), advises(), reserves(), moves(starts()), grows_the_heap();
}
