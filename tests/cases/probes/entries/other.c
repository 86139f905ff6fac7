#include "common.h"

extern volatile int sink;

static FN void twin(int n) { sink = 2 * n; }

void other_file(void)
{
    twin(100);
    KEEP;
}
