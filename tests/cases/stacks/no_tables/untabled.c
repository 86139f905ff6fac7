#include "common.h"
void target(void);
void untabled(void) { target(); KEEP; }
