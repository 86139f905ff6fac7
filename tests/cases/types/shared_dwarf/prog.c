#include "shared.h"

volatile long sink;
struct state { int here; };

FN void inspect(void *state) { sink = ((struct state *)state)->here; }
FN void from_main(struct job *job) { charge(job, 1); }

int main(void)
{
	struct job job = { 7, 30 };

	from_main(&job);
	inspect(&(struct state){ 5 });
	from_other(&job);
	return 0;
}
