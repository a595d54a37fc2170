/* Has the kernel hash zeros, which it does in the algorithm's module.
 * Usage: hash ALGORITHM MEGABYTES */
#include <linux/if_alg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char block[1 << 16];

int main(int argc, char **argv) {
    struct sockaddr_alg algorithm = {.salg_family = AF_ALG, .salg_type = "hash"};
    int factory = socket(AF_ALG, SOCK_SEQPACKET, 0);
    if (argc != 3)
        return 2;
    strcpy((char *)algorithm.salg_name, argv[1]);
    if (bind(factory, (struct sockaddr *)&algorithm, sizeof algorithm))
        return 1;
    int hasher = accept(factory, NULL, NULL);
    for (int left = 16 * atoi(argv[2]); left > 0; left--)
        if (write(hasher, block, sizeof block) < 0)
            return 1;
    return 0;
}
