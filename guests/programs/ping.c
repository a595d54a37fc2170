/* A user program. It runs at the same addresses as pong.c, for twice as long. */

void ping(unsigned turns)
{
    while (turns--)
        __asm__ volatile("");
}

int main(void)
{
    ping(800000);
    return 0;
}
