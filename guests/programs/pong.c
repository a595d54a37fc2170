/* A user program. It runs at the same addresses as ping.c, for half as long. */

void pong(unsigned turns)
{
    while (turns--)
        __asm__ volatile("");
}

int main(void)
{
    pong(400000);
    return 0;
}
