/* Relays of threads and of processes: each makes its successor and exits, so few exist for long. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "common.h"

enum { THREAD_RELAYS = 4, HITS = 50 };

static atomic_int finished;

FN void target(void) { KEEP; }
FN void other(void) { KEEP; }

/* Each hit is also one page fault. */
FN void fault(void)
{
    volatile char *page = mmap(0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *page = 1;
}

static long leg(long hits)
{
    usleep(200);
    if (access("go", F_OK))
        return hits;
    target();
    fault();
    return hits + 1;
}

static void *thread_relay(void *before)
{
    long hits = leg((long)before);
    pthread_t next;

    pthread_detach(pthread_self());
    if (hits < HITS)
        pthread_create(&next, 0, thread_relay, (void *)hits);
    else
        finished++;
    return 0;
}

int main(void)
{
    pthread_t first;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (!fork()) {
        for (long hits = 0; (hits = leg(hits)) < HITS && !fork();)
            usleep(2000);
        _exit(0);
    }
    for (int i = 0; i < THREAD_RELAYS; i++)
        pthread_create(&first, 0, thread_relay, 0);
    close(creat("ready", 0600));
    while (wait(0) > 0 || finished < THREAD_RELAYS)
        usleep(100);
}
