/* prog [THREADS]: each thread ticks until the file `stop` exists. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include "common.h"

static long made;

FN void begin(void) { KEEP; }
FN void tick(long i) { __asm__ volatile("" : : "r"(i)); }
FN void finish(long ticks) { __asm__ volatile("" : : "r"(ticks)); }

static void *work(void *unused)
{
	do {
		tick(__atomic_fetch_add(&made, 1, __ATOMIC_RELAXED));
		getppid();
	} while (access("stop", F_OK));
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[8];
	int count = argc > 1 ? atoi(argv[1]) : 1;

	begin();
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], 0, work, 0);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], 0);
	finish(made);
}
