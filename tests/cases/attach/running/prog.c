/* Threads, a child and a grandchild that exist before the tracer does, and then more of each. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "common.h"

FN void target(long who) { __asm__ volatile("" : : "r"(who)); }

static void *late_thread(void *who)
{
    target((long)who);
    return 0;
}

static void *work(void *who)
{
    pthread_t thread;

    while (access("go", F_OK))
        usleep(5000);
    target((long)who);
    pthread_create(&thread, 0, late_thread, who);
    pthread_join(thread, 0);
    pid_t child = fork();
    if (!child) {
        target((long)who);
        _exit(0);
    }
    waitpid(child, 0, 0);
    return 0;
}

static void *lead(void *unused)
{
    pthread_t thread;

    pthread_create(&thread, 0, work, (void *)1);
    if (!fork()) {
        if (!fork()) {
            close(creat("ready", 0600));
            work((void *)3);
            _exit(0);
        }
        work((void *)2);
        wait(0);
        _exit(0);
    }
    pthread_join(thread, 0);
    wait(0);
    exit(0);
}

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc > 1 && argv[1][0] == 's') {
        work((void *)9);
        return 0;
    }
    pthread_create(&thread, 0, lead, 0);
    if (argc > 1)
        pthread_exit(0);
    pthread_join(thread, 0);
}
