#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "common.h"
int a_variable = 1;
FN void target(void *code, void *data) { KEEP; }
FN void common(void) { target(common, &a_variable); KEEP; }
FN void *outliving(void *first) { pthread_join(*(pthread_t *)first, 0); common(); KEEP; return 0; }
FN void waiting(void) { puts("ready"); fflush(stdout); while (access("go", F_OK)) usleep(1000); common(); KEEP; }

int main(int argc, char **argv) {
    static pthread_t first, second;
    switch (argv[1][0]) {
    case 'm':
        for (int i = 0; i < 40; i++) {
            if (fork()) { wait(0); continue; }
            if (i % 2) execl(argv[0], argv[0], "once", (char *)0);
            break;
        }
        break;
    case 't':
        first = pthread_self();
        pthread_create(&second, 0, outliving, &first);
        pthread_exit(0);
    case 'w':
        waiting();
        _exit(0);
    }
    common();
    _exit(0);
}
