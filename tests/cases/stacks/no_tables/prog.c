#include "common.h"
void untabled(void);
FN void target(void) { KEEP; }
FN void hidden(void) { untabled(); KEEP; }
int main(void) { hidden(); KEEP; }
