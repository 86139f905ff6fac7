/* Calls its functions until told to stop, and then says whether their code is as it was. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "common.h"

FN void step_one(void) { KEEP; }
FN void step_two(void) { KEEP; }

int main(void)
{
    char code[8];

    memcpy(code, step_one, sizeof(code));
    close(creat("ready", 0600));
    while (access("stop", F_OK)) {
        step_one();
        step_two();
        usleep(2000);
    }
    KEEP;
    puts(memcmp(code, step_one, sizeof(code)) ? "changed" : "unharmed");
}
