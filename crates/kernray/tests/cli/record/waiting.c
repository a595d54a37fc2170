/* Threads that wait in known ways. `napper` sleeps 10 times for 100 ms, and wakes `reader` through
 * a pipe after each. Two called `rival` read one open file, whose position a mutex guards. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PIECE = 4 << 20, PIECES = 12 };
static int ends[2], file;

static void *napper(void *unused) {
    prctl(PR_SET_NAME, "napper");
    for (int nap = 0; nap < 10; nap++)
        if (usleep(100000) || write(ends[1], "", 1) != 1)
            exit(1);
    return unused;
}

static void *reader(void *unused) {
    prctl(PR_SET_NAME, "reader");
    for (char nap = 0, byte; nap < 10; nap++)
        if (read(ends[0], &byte, 1) != 1)
            exit(1);
    return unused;
}

static void *rival(void *buffer) {
    prctl(PR_SET_NAME, "rival");
    while (read(file, buffer, PIECE) > 0) {}
    return buffer;
}

static void run(void *(*first)(void *), void *(*second)(void *)) {
    pthread_t one, other;
    pthread_create(&one, 0, first, malloc(PIECE));
    pthread_create(&other, 0, second, malloc(PIECE));
    pthread_join(one, 0);
    pthread_join(other, 0);
}

int main(void) {
    file = memfd_create("zeros", 0);
    if (pipe(ends) || ftruncate(file, PIECE * PIECES))
        return 1;
    run(reader, napper);
    run(rival, rival);
}
