#include "common.h"

FN void target(void) { KEEP; }

static inline __attribute__((always_inline)) void folded(void) {
    target();
}

FN static void hidden(void) {
    folded();
    target();
    KEEP;
}

int main(void) {
    hidden();
    return 0;
}
