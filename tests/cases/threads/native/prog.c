/* Each mode makes the file `ready` once its threads are in place. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include "common.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int arrived;

static void arrive(const char *name) { prctl(PR_SET_NAME, name); __sync_fetch_and_add(&arrived, 1); }
static void ready(int count) { while (arrived < count) usleep(1000); close(creat("ready", 0600)); }
static void start(void *(*run)(void *)) { pthread_t thread; pthread_create(&thread, 0, run, 0); pthread_detach(thread); }

FN void take_lock(void) { pthread_mutex_lock(&lock); KEEP; }
FN void *waiter(void *unused) { arrive("waiter"); take_lock(); KEEP; return 0; }
FN void doze(void) { pause(); KEEP; }
FN void spin(void) { arrive("spinner"); for (;;) KEEP; }
FN void *spinner(void *unused) { spin(); KEEP; return 0; }
FN void fidget(void) { arrive("fidgeter"); for (;;) usleep(20); }
FN void *fidgeter(void *unused) { fidget(); KEEP; return 0; }
FN void *brief(void *unused) { usleep(300); return 0; }
FN void handler(int number) { arrive("handler"); doze(); KEEP; }
FN void read_input(void) { char byte; if (read(0, &byte, 1) < 0) abort(); KEEP; }
FN void afterwards(void) { usleep(100000); KEEP; }

FN void *signalled(void *unused)
{
	stack_t stack = { .ss_sp = malloc(1 << 16), .ss_size = 1 << 16 };
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_ONSTACK };

	sigaltstack(&stack, 0);
	sigaction(SIGUSR1, &action, 0);
	raise(SIGUSR1);
	return 0;
}

int main(int count, char **words)
{
	const char *mode = words[1];

	take_lock();
	if (!strcmp(mode, "stuck")) {
		start(waiter), start(waiter), start(signalled);
		ready(3);
	} else if (!strcmp(mode, "busy")) {
		start(spinner), start(fidgeter);
		ready(2);
	} else if (!strcmp(mode, "headless")) {
		start(waiter);
		ready(1);
		pthread_exit(0);
	} else if (!strcmp(mode, "woken")) {
		ready(0);
		read_input();
		afterwards();
		return 0;
	} else if (!strcmp(mode, "churn")) {
		while (access("enough", F_OK)) {
			if (!fork()) {
				start(brief), start(brief), brief(0);
				_exit(0);
			}
			start(brief);
			wait(0);
		}
		return 0;
	}
	doze();
	KEEP;
}
