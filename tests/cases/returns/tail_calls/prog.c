#include <stdlib.h>
#include "common.h"

volatile int sink;

FN long last(long n) { return n * 1000000000000 + 5; }
FN int middle(int n) { return last(n + 1); }
FN char first(int n) { return middle(n + 1); }

FN int maybe(int n) { return n > 0 ? middle(n) : -1; }

FN int is_odd(int n);
FN int is_even(int n) { return n ? is_odd(n - 1) : 1; }
FN int is_odd(int n) { return n ? is_even(n - 1) : 0; }

FN long through_library(const char *text) { return strtol(text, 0, 10); }

FN int tripled(int n) { return 3 * n; }
int (*volatile pointer)(int) = tripled;
FN int through_pointer(int n) { return pointer(n + 1); }
int (*volatile outer_pointer)(int) = through_pointer;

FN int by_table(int n)
{
    switch (n) {
    case 0: return sink + 10;
    case 1: return sink * 3 + 11;
    case 2: return tripled(4);
    case 3: sink = 0; return 13;
    case 4: return (sink ^ 1) + 13;
    case 5: return 15 - sink;
    default: return -1;
    }
}

FN __attribute__((cold)) int rare(int n) { return n + 50; }

FN int with_cold_exit(int n)
{
    if (n == 1)
        return rare(n) + rare(n);
    return n;
}

int main(int argc, char **argv)
{
    first(1);
    middle(7);
    maybe(0);
    maybe(1);
    is_even(301);
    through_library("-42");
    strtol("9", 0, 10);
    through_pointer(1);
    outer_pointer(2);
    sink = 0;
    for (int i = 0; i < 7; i++)
        by_table(i);
    with_cold_exit(1);
    with_cold_exit(2);
    return 0;
}
