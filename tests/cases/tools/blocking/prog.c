#include <pthread.h>
#include "common.h"

pthread_mutex_t contended = PTHREAD_MUTEX_INITIALIZER, idle = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_about_to_wait;

FN void short_nap(void) { usleep(100000); KEEP; }
FN void long_nap(void) { usleep(400000); KEEP; }

FN void *wait_for_lock(void *unused)
{
	is_about_to_wait = 1;
	pthread_mutex_lock(&contended);
	KEEP;
	return unused;
}

FN void sleep_for_ever(void) { pause(); KEEP; }

int main(int argc, char **argv)
{
	pthread_t thread;

	pthread_mutex_lock(&idle);
	pthread_mutex_lock(&contended);
	pthread_create(&thread, 0, wait_for_lock, 0);
	while (!is_about_to_wait)
		;
	long_nap();
	pthread_mutex_unlock(&contended);
	pthread_join(thread, 0);
	short_nap();
	if (argc > 1)
		sleep_for_ever();
}
