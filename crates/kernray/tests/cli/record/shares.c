/* Spends 50%, 30% and 20% of its processor time in heavy, in light and in the kernel.
 * Usage: shares ROUNDS [FILE]. A round is a tenth of a second; FILE is made after the first. */
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;
static char buffer[4 << 20];
static long long deadline;

static long long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

void heavy(void) {
    for (deadline += 50000; microseconds() < deadline;)
        for (int i = 0; i < 200000; i++)
            sink += i;
}

void light(void) {
    for (deadline += 30000; microseconds() < deadline;)
        for (int i = 0; i < 200000; i++)
            sink ^= i;
}

void in_kernel(int zeros) {
    for (deadline += 20000; microseconds() < deadline;)
        sink += read(zeros, buffer, sizeof buffer);
}

int main(int argc, char **argv) {
    int zeros = open("/dev/zero", O_RDONLY);
    deadline = microseconds();
    for (int round = 0; round < atoi(argv[1]); round++) {
        heavy();
        light();
        in_kernel(zeros);
        if (round == 0 && argc > 2)
            close(creat(argv[2], 0600));
    }
    return 0;
}
