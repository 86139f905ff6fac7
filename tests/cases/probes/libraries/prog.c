#include <stdio.h>

int which(int);

/* With an argument, calls once for each line of its input. */
int main(int argc, char **argv)
{
    if (argc == 1)
        return which(0) == 0;
    puts("ready");
    fflush(stdout);
    while (getchar() == '\n')
        which(0);
    return 0;
}
