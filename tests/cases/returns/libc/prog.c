#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include "common.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *work(void *unused)
{
    for (int i = 0; i < 50; i++) {
        pthread_mutex_lock(&lock);
        free(realloc(realloc(0, 1111), 2222));
        pthread_mutex_unlock(&lock);
        free(calloc(3, 1111));
        free(malloc(4444444));
    }
    return unused;
}

int main(void)
{
    struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *found;
    pthread_t threads[4];
    char byte;
    read(-5, &byte, 1);
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], 0);
    read(-5, &byte, 1);
    free(strdup("a copy"));
    getaddrinfo("127.0.0.1", 0, &hints, &found);
    getaddrinfo("no number", 0, &hints, &found);
    return 0;
}
