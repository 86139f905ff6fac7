#include <csetjmp>
#include <cstdio>
#include <pthread.h>
#include "common.h"

extern "C" {
volatile int sink, count = 4;
jmp_buf escape;

FN int callee(int n)
{
    if (n == 1)
        throw n;
    if (n == 2)
        longjmp(escape, 1);
    return n + 100;
}

FN int forwards(int n) { return callee(n); }
int (*volatile pointer)(int) = callee;
FN int forwards_blindly(int n) { return pointer(n); }

FN int catches(int n)
{
    try {
        return callee(n) + 1;
    } catch (int) {
        return -7;
    }
}

/* One call instruction serves all, so an abandoned call and the next look alike. */
FN void attempt(int (*function)(int), int n)
{
    try {
        if (!setjmp(escape))
            function(n);
    } catch (int) {
    }
    KEEP;
}

/* The handler ends where the call would have come back. */
FN void rejoin(int n)
{
    try {
        forwards_blindly(n);
    } catch (int) {
    }
    sink = n;
}

FN int quits(int n)
{
    if (n)
        pthread_exit(0);
    return n;
}

FN int dive(int n)
{
    int below = n ? dive(n - 1) : 0;
    KEEP;
    return below + 1;
}
}

int main(int argc, char **)
{
    for (int n = 0; n < count; n++) {
        attempt(forwards, n);
        attempt(callee, 50);
    }
    catches(1);
    catches(3);
    rejoin(1);
    rejoin(4);
    pthread_t thread;
    pthread_create(&thread, 0, [](void *) -> void * { quits(1); return 0; }, 0);
    pthread_join(thread, 0);
    quits(0);
    std::printf("depth %d\n", dive(argc > 1 ? 99999 : 199));
}
