/* Copies a function that keeps a frame pointer into anonymous memory, as a JIT compiler would. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "common.h"
#ifdef __x86_64__
static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3 };
#else
static const unsigned code[] = { 0xa9be7bfd, 0x910003fd, 0xd63f0000, 0xa8c27bfd, 0xd65f03c0 };
#endif
FN void target(void) { KEEP; }
FN void enter(void (*generated)(void (*)(void))) { generated(target); KEEP; }
int main(void) {
    char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, code, sizeof code);
    mprotect(memory, 4096, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(memory, memory + sizeof code);
    for (volatile int i = 0; i < 2; i++) { enter((void *)memory); usleep(100000); }
}
