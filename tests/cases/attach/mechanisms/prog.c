#include <stdio.h>
#include <stdlib.h>
#include "common.h"

#define STEP(n) FN long step_##n(long x) { KEEP; return x + n; }
STEP(1) STEP(2) STEP(3)

/* With an argument, it says whether step_1 starts with a breakpoint. */
int main(int argc, char **argv)
{
    unsigned first = *(volatile unsigned *)step_1, second = ((volatile unsigned *)step_1)[1];

    if (argc > 1)
        puts((first & 0xff) == 0xcc || (second & 0xff) == 0xcc || first == 0xd42000a0 || second == 0xd42000a0 ? "probed" : "untouched");
    for (int i = 0; i < 10; i++)
        if (step_1(10) + step_2(20) + step_3(30) != 66)
            abort();
}
