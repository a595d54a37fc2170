/* Two threads, the second called `worker`, that each spin for so many milliseconds of their own.
   With a second argument, the worker writes its id to that file. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static char **words;
/* A page of its own, whose first write faults. */
_Alignas(65536) volatile char touched[65536];

void spin(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

void work(void) {
    struct timespec used;
    do {
        spin();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < atol(words[1]));
}

static void *worker(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    if (words[2]) {
        FILE *ready = fopen(words[2], "w");
        fprintf(ready, "%d\n", gettid());
        fclose(ready);
    }
    work();
    return unused;
}

int main(int count, char **given) {
    pthread_t thread;
    words = given;
    touched[0] = count;
    pthread_create(&thread, NULL, worker, NULL);
    work();
    return pthread_join(thread, NULL);
}
