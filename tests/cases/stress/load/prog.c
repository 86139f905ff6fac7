/* prog KIND N: calls hit() in one of several ways, then makes a file named "done". */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "common.h"

enum { HITS_A_THREAD = 1000, DIVES = 20 };

FN long same(long value)
{
	return value;
}

FN long hit(long value)
{
	return same(value) + value;
}

FN void hits(long count)
{
	for (long i = 0; i < count; i++)
		hit(i);
}

FN void processes(long count, char *self)
{
	for (long i = 0; i < count; i++) {
		if (fork() == 0) {
			execl(self, self, "hits", "1", NULL);
			_exit(1);
		}
		int status;
		if (wait(&status) < 0 || status != 0)
			exit(1);
	}
}

static pthread_barrier_t all_started;

FN void *worker(void *unused)
{
	pthread_barrier_wait(&all_started);
	hits(HITS_A_THREAD);
	return unused;
}

FN void threads(long count)
{
	pthread_t ids[count];
	pthread_barrier_init(&all_started, NULL, count);
	for (long i = 0; i < count; i++)
		if (pthread_create(&ids[i], NULL, worker, NULL) != 0)
			exit(1);
	for (long i = 0; i < count; i++)
		pthread_join(ids[i], NULL);
}

FN void dive(long depth)
{
	if (depth > 1)
		dive(depth - 1);
	else
		hit(0);
	KEEP;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	long count = atol(argv[2]);
	if (strcmp(argv[1], "hits") == 0)
		hits(count);
	else if (strcmp(argv[1], "processes") == 0)
		processes(count, argv[0]);
	else if (strcmp(argv[1], "threads") == 0)
		threads(count);
	else
		for (int i = 0; i < DIVES; i++)
			dive(count);
	return creat("done", 0644) < 0;
}
