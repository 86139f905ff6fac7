#include <pthread.h>

#include "common.h"

FN void hit(long value) { KEEP; }

static void *work(void *first)
{
	for (long value = (long)first; value < (long)first + 3000; value++)
		hit(value);
	return 0;
}

FN void done(void) { KEEP; }

int main(void)
{
	pthread_t threads[4];

	for (long i = 0; i < 4; i++)
		pthread_create(&threads[i], 0, work, (void *)(3000 * i + 1));
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], 0);
	done();
}
