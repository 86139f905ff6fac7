#include <pthread.h>
#include "common.h"

FN void begin(long id, const char *name) { KEEP; }
FN void finish(long id) { KEEP; }
FN void shared(long n) { KEEP; }

static void *work(void *unused)
{
	for (long i = 0; i < 2000; i++)
		shared(i);
	return unused;
}

int main(void)
{
	pthread_t threads[4];

	begin(1, "ash");
	begin(2, "birch");
	finish(1);
	begin(3, "cedar");
	finish(2);
	finish(9);
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], 0, work, 0);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], 0);
}
