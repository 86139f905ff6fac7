/* A relay of processes with much memory, so that nearly always a fork is under way. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "common.h"

enum { HITS = 20 };

FN void target(void) { KEEP; }

int main(int argc, char **argv)
{
    size_t size = (size_t)atoi(argv[1]) << 20;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (fork()) {
        while (wait(0) > 0)
            ;
        return 0;
    }
    char *ballast = mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise(ballast, size, MADV_NOHUGEPAGE);
    memset(ballast, 1, size);
    close(creat("ready", 0600));
    for (int hits = 0; hits < HITS && !fork();) {
        if (access("go", F_OK))
            continue;
        target();
        hits++;
    }
}
