/* Two threads of one name. The first spends three quarters of the CPU time, ten calls deep in
 * descend(), and the second one quarter, in light(). With a file's name, it repeats until that exists. */
#include <pthread.h>
#include <time.h>
#include <unistd.h>
#include "common.h"

static inline __attribute__((always_inline)) void churn(void)
{
	for (volatile int i = 0; i < 1000000; i++);
}

FN void spin(clock_t ticks)
{
	for (clock_t end = clock() + ticks; clock() < end;)
		churn();
}

FN void descend(int depth)
{
	if (depth > 0)
		descend(depth - 1);
	else
		spin(CLOCKS_PER_SEC * 3 / 10);
	KEEP;
}

FN void *light(void *unused)
{
	spin(CLOCKS_PER_SEC / 10);
	KEEP;
	return unused;
}

int main(int argc, char **argv)
{
	do {
		pthread_t thread;
		descend(10);
		pthread_create(&thread, NULL, light, NULL);
		pthread_join(thread, NULL);
	} while (argc > 1 && access(argv[1], F_OK) != 0);
}
