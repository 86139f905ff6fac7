#include <unistd.h>
#include "common.h"
volatile int wanted = 1;
FN void frameless(void) { KEEP; }
/* The early way out lets the compiler put the prologue after the test. */
FN void late_prologue(void) {
    if (!wanted) return;
    frameless();
    wanted += 2;
}
FN void framed(void) { late_prologue(); KEEP; }
FN void pause_briefly(void) { usleep(10); KEEP; }
FN void work(void) { framed(); pause_briefly(); KEEP; }
int main(void) { work(); KEEP; }
