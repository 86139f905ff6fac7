#include "shared.h"

/* The other unit has a different struct of this name. */
struct state { long padding; int here; };

FN void inspect_other(void *state) { sink = ((struct state *)state)->here; }

FN void from_other(struct job *job)
{
	charge(job, 2);
	inspect_other(&(struct state){ -1, 6 });
	KEEP;
}
