#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>
#include "common.h"

#define SEMAPHORE(name) volatile unsigned short mill_##name##_semaphore __attribute__((section(".probes")))
SEMAPHORE(grind);
SEMAPHORE(day__done);

volatile short level = -300;

FN void grind(signed char grade, unsigned weight, long *sacks, int index)
{
    if (mill_grind_semaphore)
        DTRACE_PROBE6(mill, grind, grade, weight, sacks[index], -9, "rye", weight * 0.5);
}

int main(void)
{
    long sacks[] = { 5, -6 };
    grind(-2, 4000000000u, sacks, 1);
    DTRACE_PROBE1(mill, day__done, level + 0);
    DTRACE_PROBE1(mill, day__done, 2);
    printf("watched %d\n", mill_grind_semaphore);
    return 0;
}
