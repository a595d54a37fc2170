/* hash ALGORITHM MILLISECONDS THREADS: has the kernel hash, and spends a little time by itself. */

#include <err.h>
#include <linux/if_alg.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static int algorithm;
static long end;

static long milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

__attribute__((noinline)) void think(void)
{
    for (volatile int turn = 0; turn < 20000; turn++)
        ;
}

__attribute__((noinline)) void submit(int operation)
{
    static char block[128 << 10];
    if (write(operation, block, sizeof block) < 0)
        err(1, "write");
}

__attribute__((noinline)) void *work(void *unused)
{
    int operation = accept(algorithm, NULL, NULL);
    while (milliseconds() < end) {
        submit(operation);
        think();
    }
    return unused;
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    struct sockaddr_alg address = {.salg_family = AF_ALG, .salg_type = "hash"};
    strncpy((char *)address.salg_name, arguments[1], sizeof address.salg_name - 1);
    algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    if (bind(algorithm, (struct sockaddr *)&address, sizeof address) < 0)
        err(1, "%s", arguments[1]);

    end = milliseconds() + atoi(arguments[2]);
    pthread_t other;
    int has_other = atoi(arguments[3]) > 1 && pthread_create(&other, NULL, work, NULL) == 0;
    work(NULL);
    return has_other ? pthread_join(other, NULL) : 0;
}
