#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

long shuffles(long, long), forgets(long, long), caller(long), long_nop(long), reads(long *);
void near_host(long), near_guest(void), far_host(long), far_guest(void);
void overwrites(void), overwrites_argument(long, long, long, long, long, long, long);

long state = 7;
static volatile sig_atomic_t is_over;

FN void marked(long value)
{
	DTRACE_PROBE1(shapes, mark, value);
	__asm__ volatile(".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0");
}

FN void total(long calls) { KEEP; }
static void end(int signal) { is_over = signal; }
static void leave(int signal) { _exit(signal != SIGSEGV); }

int main(int argc, char **argv)
{
	long calls = 0;
	int status;

	if (argc > 1) {
		signal(SIGUSR1, end);
		for (; !is_over; calls++)
			forgets(1, 2), caller(1);
		total(calls);
		return 0;
	}
	shuffles(10, 20), forgets(30, 40);
	near_host(1), near_guest(), far_host(1), far_guest();
	overwrites(), overwrites_argument(1, 2, 3, 4, 5, 6, 77);
	caller(3), caller(4);
	/* The first hit changes the code, which the child inherits. */
	long_nop(1), long_nop(2), marked(1), marked(2);
	if (!fork())
		long_nop(3), marked(3), _exit(0);
	wait(&status);
	total(status);
	signal(SIGSEGV, leave);
	return reads(0);
}
