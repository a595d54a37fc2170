/* The whole user space of a Linux guest on x86-64. It makes system calls, and then exits. */

enum { EXIT = 60, GETPPID = 110 };

__attribute__((noinline)) long call(long number)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(0) : "rcx", "r11", "memory");
    return number;
}

__attribute__((noinline)) void knock(void)
{
    for (volatile int turn = 0; turn < 300000; turn++) {
        call(GETPPID);
        for (volatile int pause = 0; pause < 100; pause++)
            ;
    }
}

void _start(void)
{
    knock();
    for (;;)
        call(EXIT);
}
