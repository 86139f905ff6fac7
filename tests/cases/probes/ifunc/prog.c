#include <stdio.h>
#include <string.h>
#include "common.h"

volatile int sink;
char word[] = "persimmon", copy[16];

static FN int weigh_slowly(int n) { return sink = n + 1; }
/* Hands odd numbers to the other implementation, by a jump. */
static FN int weigh_quickly(int n) { return n % 2 ? weigh_slowly(n) : n; }
static FN int weigh_never(int n) { return -n; }

static void *choose(void) { return sink > 0 ? weigh_never : sink < 0 ? weigh_slowly : weigh_quickly; }
int weigh(int) __attribute__((ifunc("choose")));

int main(void)
{
    for (int i = 0; i < 4; i++)
        weigh(i);
    for (int i = 0; i < 3; i++) {
        memset(copy, 'x', 11);
        sink = strlen(word) + (strchr(word, 'm') - word);
        memcpy(copy, word, 7);
    }
    puts(copy);
    return 0;
}
