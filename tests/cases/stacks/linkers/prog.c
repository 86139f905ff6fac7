#include "common.h"
FN void before(void) { KEEP; }
FN void target(void) { KEEP; }
static FN void private(void) { target(); KEEP; target(); KEEP; }
FN void after(void) { KEEP; }
int main(void) { private(); KEEP; }
