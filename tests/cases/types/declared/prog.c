#include <time.h>
#include <unistd.h>
#include "common.h"

typedef struct { int id; char name[8]; } job;
volatile long sink;

FN int submit(void *data, double weight, int priority, long a, long b, long c, long d, long e, long f, short g)
{
	sink = ((job *)data)->id + weight + priority + a + b + c + d + e + f + g;
	return -2;
}

int main(void)
{
	job work = { 7, "sweep" };

	sink = submit(&work, 0.5, -3, 0, 0, 0, 0, 0, 0, -8);
	nanosleep(&(struct timespec){ 0, 1234 }, NULL);
	return close(-5) != -1;
}
