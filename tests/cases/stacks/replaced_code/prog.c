#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include "common.h"
typedef void plugin(void (*)(void));
FN void target(void) { KEEP; }
FN void play(plugin *code) { for (volatile int i = 0; i < 4; i++) { code(target); usleep(20000); } }

int main(int argc, char **argv) {
    void *library = dlopen("./libred.so", RTLD_NOW);
    plugin *red = dlsym(library, "red"), *tan = red;
    Dl_info info;
    dladdr(red, &info);
    play(red);
    if (argv[1][0] == 'd') {
        dlclose(library);
        tan = dlsym(dlopen("./libtan.so", RTLD_NOW), "tan_");
    } else {
        uintptr_t page = (uintptr_t)red & -getpagesize();
        mmap((void *)page, getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED,
             open("libtan.so", O_RDONLY), page - (uintptr_t)info.dli_fbase);
    }
    play(tan);
    unlink("libred.so");
    rename("libtan.so", "libred.so");
    puts(red == tan ? "same address" : "another address");
    fflush(stdout);
    _exit(0);
}
