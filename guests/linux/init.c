/* The first process of a Linux guest whose profile is known. In each round:
 *
 *   alpha   hashes in the module md4 for 300 ms, on two threads
 *   beta    hashes in the module rmd160 for 100 ms
 *   filter  runs the BPF program `spin` for 100 ms
 *
 * Each module is loaded only for its turn, so the two take one address. `rounds=N` on the kernel's
 * command line ends the guest after so many. If it has a disk, its /proc/kallsyms is written there
 * first, once with each module. */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long check(long result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static void load(const char *path)
{
    int file = check(open(path, O_RDONLY), path);
    check(syscall(SYS_finit_module, file, "", 0), path);
    close(file);
}

/* A socket lets go of its module a little after it is closed. */
static void unload(const char *module)
{
    while (syscall(SYS_delete_module, module, O_NONBLOCK) < 0)
        check(errno == EWOULDBLOCK ? usleep(1000) : -1, module);
    /* Its memory is freed later still. */
    usleep(50000);
}

static void copy(const char *path, int to, size_t most)
{
    static char buffer[65536];
    int from = check(open(path, O_RDONLY), path);
    for (ssize_t len; most && (len = check(read(from, buffer, sizeof buffer), path)); most--)
        check(write(to, buffer, len), "write");
    close(from);
}

static int load_filter(void)
{
    struct bpf_insn code[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = 6, .imm = 200},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_prandom_u32},
        {BPF_ALU64 | BPF_SUB | BPF_K, .dst_reg = 6, .imm = 1},
        {BPF_JMP | BPF_JNE | BPF_K, .dst_reg = 6, .off = -3},
        {BPF_JMP | BPF_EXIT},
    };
    union bpf_attr program = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
        .insn_cnt = sizeof code / sizeof *code,
        .insns = (uintptr_t)code,
        .license = (uintptr_t) "Dual MIT/GPL",
        .prog_name = "spin",
    };
    return check(syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof program), "bpf");
}

static long milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void run_filter(int filter)
{
    static char packet[64];
    prctl(PR_SET_NAME, "filter");
    for (long end = milliseconds() + 100; milliseconds() < end;) {
        union bpf_attr run = {.test = {filter, .data_size_in = sizeof packet,
                                       .data_in = (uintptr_t)packet, .repeat = 100}};
        check(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run), "bpf");
    }
    _exit(0);
}

static void await_child(void)
{
    int status;
    if (wait(&status) < 0 || status != 0)
        errx(1, "a child failed");
}

static void load_hash(const char *module)
{
    char path[64];
    snprintf(path, sizeof path, "/hashes/%s.ko", module);
    load(path);
}

/* Where it would be loaded now. The list starts with the newest module. */
static unsigned long address_of(const char *module)
{
    unsigned long address = 0;
    load_hash(module);
    FILE *list = fopen("/proc/modules", "r");
    if (!list || fscanf(list, "%*s %*s %*s %*s %*s %lx", &address) != 1)
        errx(1, "/proc/modules");
    fclose(list);
    unload(module);
    return address;
}

/* The smaller module may fit into a gap that the larger does not. */
static void fill_gaps(void)
{
    glob_t fillers = {0};
    glob("/fillers/*", 0, NULL, &fillers);
    for (size_t index = 0; index < fillers.gl_pathc && address_of("md4") != address_of("rmd160"); index++)
        load(fillers.gl_pathv[index]);
}

static void hash(const char *program, const char *module, const char *time, const char *threads)
{
    load_hash(module);
    copy("/proc/modules", STDOUT_FILENO, 1);
    if (!check(fork(), "fork"))
        check(execl(program, program, module, time, threads, NULL), program);
    await_child();
    unload(module);
}

static void save_symbols(int disk, const char *module)
{
    load_hash(module);
    copy("/proc/modules", STDOUT_FILENO, 1);
    copy("/proc/kallsyms", disk, SIZE_MAX);
    check(fsync(disk), "fsync");
    unload(module);
}

int main(void)
{
    check(mount("proc", "/proc", "proc", 0, NULL), "/proc");
    check(mount("dev", "/dev", "devtmpfs", 0, NULL), "/dev");
    glob_t drivers = {0};
    glob("/drivers/*", 0, NULL, &drivers);
    for (size_t index = 0; index < drivers.gl_pathc; index++)
        load(drivers.gl_pathv[index]);
    for (const char **name = (const char *[]){"enable", "kallsyms", NULL}; *name; name++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/sys/net/core/bpf_jit_%s", *name);
        check(write(check(open(path, O_WRONLY), path), "1", 1), path);
    }

    int filter = load_filter(), disk = open("/dev/vda", O_WRONLY);
    fill_gaps();
    if (disk >= 0) {
        save_symbols(disk, "md4");
        save_symbols(disk, "rmd160");
    }
    dprintf(STDOUT_FILENO, "guest: working\n");
    const char *rounds = getenv("rounds");
    for (int round = 0; !rounds || round < atoi(rounds); round++) {
        hash("/bin/alpha", "md4", "300", "2");
        hash("/bin/beta", "rmd160", "100", "1");
        if (!check(fork(), "fork"))
            run_filter(filter);
        await_child();
    }
    dprintf(STDOUT_FILENO, "guest: done\n");
    reboot(RB_AUTOBOOT);
}
