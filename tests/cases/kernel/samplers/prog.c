#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "common.h"

FN void touch(void)
{
    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(0, 1000 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise((void *)memory, 1000 * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < 1000; i++)
        memory[i * page] = 1;
}

int main(void)
{
    if (fork())
        wait(0);
    touch();
    KEEP;
}
