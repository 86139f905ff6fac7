#include "common.h"
FN void target(long round) { KEEP; }
/* The counter is on the stack, so that no two snapshots are alike. */
FN void loop(void) { for (volatile long round = 0; round < 100000; round++) target(round); }
FN void padded(int levels) { volatile char pad[2000] = { 1 }; if (levels) padded(levels - 1); else loop(); pad[0]++; }
int main(void) { padded(20); KEEP; }
