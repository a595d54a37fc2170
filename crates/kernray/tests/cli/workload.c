/* Spends its time in two functions of its own and in the kernel. */
#include <unistd.h>

static volatile unsigned long sink;

void light(void) {
    for (int i = 0; i < 1000000; i++)
        sink += i;
    getppid();
}

void heavy(void) {
    for (int i = 0; i < 3000000; i++)
        sink ^= i;
    /* A function that calls another gets a frame, so its caller shows in the stack. */
    getppid();
}

void middle(void) {
    heavy();
    for (int i = 0; i < 5000; i++)
        getppid();
}

int main(void) {
    for (int round = 0; round < 30; round++) {
        light();
        middle();
    }
    return 0;
}
