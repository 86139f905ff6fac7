/* Spends its time in the PLT, libc's assembly, the vDSO and the kernel; or in prologues and leaves. */
#include <string.h>
#include <time.h>
#include <unistd.h>
#include "common.h"
char from[512], to[512];
FN void leaf(void) { KEEP; }
FN void branch(void) { leaf(); KEEP; }
FN void everywhere(void) {
    struct timespec now;
    for (int i = 0; i < 1000; i++) {
        memcpy(to, from, sizeof to);
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (i % 8 == 0) getppid();
    }
}
FN void own_code(void) { for (int i = 0; i < 1000000; i++) branch(); }
FN void busy(void (*work)(void)) { for (clock_t end = clock() + CLOCKS_PER_SEC * 2 / 3; clock() < end;) work(); }
int main(int argc, char **argv) { busy(argc > 1 ? own_code : everywhere); KEEP; }
