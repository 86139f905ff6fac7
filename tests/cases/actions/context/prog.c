/* Tells report() who it is, from a named thread. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include "common.h"

FN void report(long pid, long tid, long ppid, long uid, long cpu, long earlier) { KEEP; }

static void *work(void *unused)
{
	int cpu = sched_getcpu();
	struct timespec now;
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	sched_setaffinity(0, sizeof(only), &only);
	pthread_setname_np(pthread_self(), "fifteen-letters");
	clock_gettime(CLOCK_MONOTONIC, &now);
	report(getpid(), gettid(), getppid(), getuid(), cpu, now.tv_sec * 1000000000 + now.tv_nsec);
	return unused;
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, 0, work, 0);
	pthread_join(thread, 0);
}
