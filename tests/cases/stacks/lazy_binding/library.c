#include "common.h"
FN void target(void) { KEEP; }
static void implementation(void) {}
static void *choose(void) { target(); return implementation; }
void chosen(void) __attribute__((ifunc("choose")));
