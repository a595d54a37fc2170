/* A workload that fails at once, and never powers off. */
#include "guest.h"

void panic(const char *message)
{
    print(message);
    for (;;)
        wait_for_interrupt();
}

void mount_root(void)
{
    panic("guest: no disk\n");
}

void kernel_main(void)
{
    mount_root();
}
