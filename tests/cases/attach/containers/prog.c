/*
 * prog COUNT              works that often
 * prog COUNT CGROUP       the same, in a child that starts in that cgroup
 * prog                    for each number on standard input, has a second thread work that often, or
 *                         spin for a moment if it is 0, and then answers with a line
 */
#include "common.h"
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

volatile long total;

FN int work(int amount)
{
	DTRACE_PROBE1(shop, order, amount);
	total = amount;
	return getsid(0) ? amount : -amount;
}

FN void repeat(int count)
{
	while (count--)
		work(1);
}

FN void spin(void)
{
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 5;)
		for (volatile int i = 0; i < 100000; i++) {}
}

static void *serve(void *unused)
{
	for (int count; scanf("%d", &count) == 1; fflush(stdout)) {
		count ? repeat(count) : spin();
		printf("%d\n", (int)syscall(SYS_gettid));
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc == 1)
		return pthread_create(&thread, 0, serve, 0) || pthread_join(thread, 0);
	if (argc == 3) {
		struct clone_args into = { .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD };

		into.cgroup = open(argv[2], O_RDONLY);
		if (syscall(SYS_clone3, &into, sizeof(into)))
			return wait(0) < 0;
	}
	repeat(atoi(argv[1]));
	return 0;
}
