/* The only process of a Linux guest. It has the kernel make random bytes, three quarters of them for
 * getrandom() and a quarter for read(). Between rounds it prints, and sleeps. */
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <unistd.h>

static char bytes[256 << 10];

int main(void)
{
    if (mount("dev", "/dev", "devtmpfs", 0, NULL))
        return 1;
    int device = open("/dev/urandom", O_RDONLY);
    for (int round = 0;; round++) {
        for (int turn = 0; turn < 3; turn++)
            getrandom(bytes, sizeof bytes, GRND_INSECURE);
        if (read(device, bytes, sizeof bytes) < 0)
            return 1;
        if (round == 1)
            write(STDOUT_FILENO, "guest: working\n", 15);
        write(STDOUT_FILENO, ".", 1);
        usleep(10000);
    }
}
