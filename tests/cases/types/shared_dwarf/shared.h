#include "common.h"

struct job { int id; long cost; char name[16]; struct job *next; };
extern volatile long sink;

static inline __attribute__((always_inline)) void charge(struct job *job, long amount)
{
	sink = job->cost + amount;
}

void from_other(struct job *job);
