#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "common.h"

enum { SLEEPERS = 40 };

static int ends[2];
static char buffer[2000];
static pthread_barrier_t started;

static void *sleeper(void *unused)
{
    pthread_barrier_wait(&started);
    return read(ends[0], buffer, 3) == 3 ? unused : buffer;
}

FN void emit(int fd, size_t size)
{
    if (write(fd, buffer, size) < 0)
        KEEP;
    KEEP;
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        int null = open("/dev/null", O_WRONLY), full = open("/dev/full", O_WRONLY);
        for (int i = 0; i < 100; i++)
            emit(null, 1234);
        emit(full, 77);
        return 0;
    }
    pthread_t threads[SLEEPERS];
    if (pipe(ends))
        return 1;
    pthread_barrier_init(&started, 0, SLEEPERS + 1);
    for (int i = 0; i < SLEEPERS; i++)
        pthread_create(&threads[i], 0, sleeper, 0);
    pthread_barrier_wait(&started);
    usleep(300000);
    emit(ends[1], 3 * SLEEPERS);
    for (int i = 0; i < SLEEPERS; i++)
        pthread_join(threads[i], 0);
}
