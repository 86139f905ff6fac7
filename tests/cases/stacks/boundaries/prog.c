#include <signal.h>
#include <unistd.h>
#include "common.h"
volatile int sink;
FN void target(void) { KEEP; }
FN __attribute__((noreturn)) void leave(int signal) { target(); _exit(0); }
/* Its return address is the first byte of the next function. */
FN void last_call(void) { leave(0); }
FN void after_last_call(void) { sink = 1; }
/* Faults at its first byte, so that the byte before is another function's. */
FN void faulting(void) { __builtin_trap(); }
FN __attribute__((cold)) void rarely(void) { target(); KEEP; }
/* The call ends up in a .cold part. */
FN void split(int rare) {
    volatile int kept = 1;
    if (rare) { rarely(); sink += kept; }
    sink++;
}
int main(int argc, char **argv) {
    signal(SIGILL, leave), signal(SIGTRAP, leave);
    if (argv[1][0] == 'n') last_call();
    if (argv[1][0] == 'f') faulting();
    split(argc);
    KEEP;
}
