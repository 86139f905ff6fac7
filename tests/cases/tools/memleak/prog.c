#include <stdlib.h>
#include "common.h"

static void *volatile kept;

FN void leak_often(void) { kept = malloc(1000); KEEP; }
FN void leak_zeroed(void) { kept = calloc(7, 100); KEEP; }
FN void leak_grown(void) { kept = malloc(10); kept = realloc(kept, 200000); KEEP; }
FN void leak_aligned(void) { void *it; if (!posix_memalign(&it, 64, 640)) kept = it; }
FN void tidy(void) { kept = malloc(5000); kept = realloc(kept, 9000); free(kept); KEEP; }

int main(void)
{
	for (volatile int i = 0; i < 30; i++) {
		leak_often();
		tidy();
	}
	leak_zeroed();
	leak_grown();
	leak_aligned();
}
