#include <unistd.h>
#include "common.h"
FN void target(void) { KEEP; }
FN void inner(void) { target(); KEEP; }
FN void outer(void) { inner(); KEEP; }
int main(void) { for (volatile int i = 0; i < 3; i++) { outer(); usleep(50000); } }
