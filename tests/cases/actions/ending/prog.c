#include <pthread.h>
#include <stdlib.h>
#include "common.h"

static char page[32768];

/* More than a return instruction, which would be one site for the entry and the return. */
FN long step(long i, char *big) { volatile long copy = i; return copy; }
FN void other(long i) { KEEP; }

static void *work(void *unused)
{
	for (long i = 1; i <= 1000; i++) {
		step(i, page);
		other(i);
	}
	return 0;
}

/* The argument is the number of further threads. */
int main(int argc, char **argv)
{
	pthread_t threads[8];
	int count = argc > 1 ? atoi(argv[1]) : 0;

	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], 0, work, 0);
	work(0);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], 0);
}
