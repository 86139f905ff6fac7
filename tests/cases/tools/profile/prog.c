/* Spends three quarters of its CPU time under heavy(), and one under light(). */
#include <stdlib.h>
#include <time.h>
#include "common.h"

static inline __attribute__((always_inline)) void churn(void)
{
	for (volatile int i = 0; i < 300000; i++)
		;
}

FN void spin(clock_t ticks)
{
	for (clock_t end = clock() + ticks; clock() < end;)
		churn();
}

FN void heavy(void) { spin(CLOCKS_PER_SEC * 3 / 4); KEEP; }
FN void light(void) { spin(CLOCKS_PER_SEC / 4); KEEP; }

int main(void)
{
	heavy();
	light();
}
