#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include "common.h"

#define TASKS 3
#define STACK 65536

static ucontext_t scheduler, tasks[TASKS];
static char stacks[TASKS][STACK], shared[STACK];

FN int pause_then_double(int n)
{
    swapcontext(&tasks[n], &scheduler);
    return 2 * n;
}

static void task(int n) { printf("%d%d ", n, pause_then_double(n)); }

/* With an argument, all tasks take turns on one stack, which is copied in and out. */
int main(int argc, char **argv)
{
    int is_shared = argc > 1;
    for (int n = 0; n < TASKS; n++) {
        getcontext(&tasks[n]);
        tasks[n].uc_stack = (stack_t){ .ss_sp = is_shared ? shared : stacks[n], .ss_size = STACK };
        tasks[n].uc_link = &scheduler;
        makecontext(&tasks[n], (void (*)(void))task, 1, n);
        swapcontext(&scheduler, &tasks[n]);
        if (is_shared)
            memcpy(stacks[n], shared, STACK);
    }
    for (int turn = 0; turn < TASKS; turn++) {
        int n = (turn + 1) % TASKS;
        memcpy(shared, stacks[n], STACK);
        swapcontext(&scheduler, &tasks[n]);
    }
    return 0;
}
