#include <stdlib.h>
#include <unistd.h>
#include "common.h"
FN void target(int round) { KEEP; }
FN void descend(int levels, int round) { if (levels) descend(levels - 1, round); else target(round); KEEP; }
int main(int argc, char **argv) {
    for (volatile int round = 1; round <= 3; round++) { descend(atoi(argv[1]), round); usleep(50000); }
}
