#include <sys/wait.h>
#include <time.h>
#include "common.h"

FN void mark(void) { KEEP; }

static inline __attribute__((always_inline)) void inner(void) { mark(); }

FN void work(int marks)
{
	while (marks--)
		inner();
	KEEP;
}

FN void spin(void)
{
	while (clock() < CLOCKS_PER_SEC / 5)
		;
	KEEP;
}

int main(void)
{
	if (fork() == 0) {
		work(2);
		_exit(0);
	}
	work(5);
	wait(NULL);
	spin();
}
