#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include "common.h"

struct settings { char name[8]; int level; struct settings *next; } last = { "last", 9, 0 };
struct settings settings = { "first", 3, &last };
const char *current_query;
short primes[4] = { 2, 3, 5, -7 };
double ratio = 0.5;
static volatile int twin = 1;
static const int folded = 5;
static int mode = 40; /* with only two values, clang keeps one bit of it */
__thread long mine __attribute__((aligned(64))) = 100;
__thread char letter = 'a';

int other(void);

FN void step(int *level, long *own)
{
	static volatile int calls;

	calls++;
	__asm__ volatile("" : : "r"(level), "r"(own) : "memory");
}

static void *work(void *unused)
{
	mine = 200;
	mode = 70;
	step(&settings.level, &mine);
	return unused;
}

int main(void)
{
	pthread_t thread;

	usleep(1000); /* aarch64 saves the thread pointer only at a switch */
	current_query = "select 1";
	letter += primes[0] + (ratio > 1);
	step(&settings.level, &mine);
	settings.level++;
	pthread_create(&thread, 0, work, 0);
	pthread_join(thread, 0);
	if (!fork()) {
		settings.level = 50;
		step(&settings.level, &mine);
		_exit(0);
	}
	wait(0);
	return twin + other() + folded + mode - 78;
}
