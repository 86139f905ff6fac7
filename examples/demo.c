/* What `make demo` traces: two paths to usleep, one through an inlined function. */
#include <stdio.h>
#include <unistd.h>

static inline void back_off(int attempt)
{
	usleep(1000 << attempt);
}

__attribute__((noinline)) void connect_to_database(void)
{
	back_off(1);
	puts("connected");
}

__attribute__((noinline)) void wait_for_work(void)
{
	usleep(5000);
	puts("nothing to do");
}

__attribute__((noinline)) void serve(void)
{
	wait_for_work();
	puts("done");
}

int main(void)
{
	connect_to_database();
	serve();
	return 0;
}
