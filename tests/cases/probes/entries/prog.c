#include <stdio.h>
#include "common.h"

volatile int sink, rounds = 6;
void other_file(void);

static FN void twin(int n) { sink = n; }

FN void original(int n) { sink = n + 1; }
void original_alias(int) __attribute__((alias("original")));

/* gcc makes a clone without the constant. */
static __attribute__((noinline)) int stretch(int factor, int n) { return sink = n * factor; }

FN __attribute__((cold)) void grumble(int n) { sink = -n; }

FN int guarded(int n)
{
    volatile int copy = n;
    if (n == 4) {
        grumble(n);
        grumble(copy);
    }
    return copy;
}

static inline __attribute__((always_inline)) void melted(int n)
{
    original(n); /* the marked line */
    sink += 2;
}

/* gcc inlines the test into callers, and leaves the rest as halved.part.0. */
int halved(int n)
{
    if (__builtin_expect(n % 3, 1))
        return 0;
    for (int i = 0; i < rounds; i++) {
        printf("%d %d %d\r", n, i, sink);
        printf("%d %d %d\r", i, n, sink);
        printf("%d %d %d\r", sink, i, n);
    }
    return 1;
}
int (*volatile halved_pointer)(int) = halved;

/* Its loop starts at its first instruction. */
FN void drain(volatile int *left)
{
    while (--*left > 0) {}
}

int main(void)
{
    for (int i = 0; i < rounds; i++) {
        volatile int left = 5;
        twin(i);
        stretch(7, i);
        guarded(i);
        sink += halved(i) + halved_pointer(i) + halved(i + 1);
        drain(&left);
    }
    other_file();
    melted(40);
    melted(41);
    original_alias(42);
    return 0;
}
