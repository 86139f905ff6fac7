#include <unistd.h>
#include "common.h"

FN void early(void) { usleep(1); KEEP; }
FN void brief(void) { usleep(1); KEEP; }

int main(int argc, char **argv)
{
    char go;

    if (argc == 1)
        brief();
    else if (write(1, "\n", 1) == 1 && read(0, &go, 1) == 1)
        early();
    KEEP;
}
