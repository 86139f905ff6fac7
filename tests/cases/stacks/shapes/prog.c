/* prog SCENE: plays a scene once, waits for the tracer to learn it, and plays it 50 times more. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>
#include "common.h"

FN void target(void) { KEEP; }
FN void touch(void *memory) { KEEP; }
FN void settled(void) { KEEP; }

FN void aligned(int size) {
    _Alignas(128) char fixed[128];
    char variable[size];
    touch(fixed), touch(variable), target();
    KEEP;
}
FN void realigned(void) { aligned(40); KEEP; }

/* Most of its pages are never touched, so they cannot be read. */
FN void vast(void) { char hollow[600000]; touch(hollow); target(); KEEP; }

FN void descend(int levels) { if (levels) descend(levels - 1); else target(); KEEP; }
FN void deep(void) { descend(599); KEEP; }

FN void on_signal(int number) { target(); KEEP; }
FN void signalled(void) { raise(SIGUSR1); KEEP; }
FN void on_other_stack(void) { raise(SIGUSR2); KEEP; }

static int compare(const void *a, const void *b) { target(); KEEP; return 0; }
FN void called_back(void) { int pair[2] = { 0 }; qsort(pair, 2, sizeof(int), compare); KEEP; }

FN void *in_thread(void *unused) { target(); KEEP; return unused; }
FN void threaded(void) {
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
}

FN void in_coroutine(void) { target(); KEEP; }
FN void coroutine(void) {
    static char stack[1 << 16];
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof stack };
    there.uc_link = &here;
    makecontext(&there, in_coroutine, 0);
    swapcontext(&here, &there);
}

static inline __attribute__((always_inline)) void absorbed(void) { target(); KEEP; }
FN void inlining(void) { absorbed(); KEEP; }

int main(int argc, char **argv) {
    static char alternate[1 << 17];
    static const struct { const char *name; void (*play)(void); } scenes[] = {
        { "realigned", realigned }, { "vast", vast }, { "deep", deep }, { "signalled", signalled },
        { "on_other_stack", on_other_stack }, { "called_back", called_back },
        { "threaded", threaded }, { "inlining", inlining }, { "coroutine", coroutine },
    };
    sigaltstack(&(stack_t){ .ss_sp = alternate, .ss_size = sizeof alternate }, 0);
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, 0);
    sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_ONSTACK }, 0);
    int scene = 0;
    while (strcmp(scenes[scene].name, argv[1])) scene++;
    for (volatile int round = 0; round < 52; round++) {
        scenes[scene].play();
        /* Twice, since the first probe to fire makes the kernel map a page of its own. */
        if (round < 2)
            for (settled(); unlink("settled");) usleep(1000);
    }
}
