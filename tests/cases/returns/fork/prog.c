#include <stdio.h>
#include <sys/wait.h>
#include "common.h"

/* Returns in both processes. */
FN int split(int n) { return fork() ? n : -n; }

/* Returns only in a grandchild, once its ancestors here have gone. */
FN int detach(int n)
{
    for (int i = 0; i < 2; i++) {
        int gone[2];
        char byte;
        if (pipe(gone) || fork())
            _exit(0);
        close(gone[1]);
        n += read(gone[0], &byte, 1);
    }
    return n;
}

int main(void)
{
    int done[2];
    char byte;
    if (pipe(done))
        return 1;
    for (int n = 1; n <= 20; n++) {
        if (split(n) < 0)
            _exit(n == 20 ? detach(77) : 0);
    }
    close(done[1]);
    return read(done[0], &byte, 1);
}
