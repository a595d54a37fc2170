/*
 * A small VMM that is as unlike QEMU, and as easy to hurt, as a VMM may be.
 *
 *     vmm KERNEL.elf --name NAME [OPTION...]
 *
 * Its guest's RAM is three regions: the code's at 1 MiB, a shared one at 64 MiB with the GDT and the
 * top page table, and one above 4 GiB with the stacks and the other tables. It aborts if KVM_RUN is
 * interrupted by no signal of its own, and its seccomp filter kills it at `restart_syscall`. Ten
 * times a second it rewrites the file NAME.status.
 *
 *     --paging none|32|pae|4|5   4 levels by default. Without PAE, the third region is at 3 GiB
 *     --no-gdt                   Sets the segments, and writes no descriptor
 *     --huge                     Puts the third region on a huge page
 *     --sync-regs once|always    Uses the registers in the run page, and asks for them so often
 *     --stage                    Keeps its registers in the run page unasked, and aborts if they change
 *     --signals                  Sends its vCPU numbered signals, and aborts if one is missed
 *     --nap                      Sleeps for ever at its guest's twentieth halt
 *     --lenient                  Takes any interruption of KVM_RUN
 *
 * SIGUSR1 plugs in a second vCPU, and SIGUSR2 removes it at its next exit.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : fail(#holds))
#define MIB (1ul << 20)
#define PAGE 4096ul
#define REGION (2 * MIB)
#define CODE MIB
#define SHARED (64 * MIB)
#define DEVICE 0xe00000ul
#define STACK_SIZE (4 * PAGE)
#define CANARY 0x54

struct vcpu {
    int fd;
    struct kvm_run *run;
    pthread_t thread;
    volatile int must_end;
    volatile unsigned long exits;
};

static char **arguments;
static int kvm, vm, run_size, levels, is_64_bit, is_lenient, naps, syncs, syncs_always;
static uint64_t high, stacks, entry, free_table;
static char *code, *shared, *upper;
static volatile int signals_taken;

static void fail(const char *what)
{
    fprintf(stderr, "vmm: not so: %s (%m)\n", what);
    _exit(1);
}

static char **option(const char *name)
{
    for (char **word = arguments; *word; word++)
        if (!strcmp(*word, name))
            return word;
    return NULL;
}

static int has(const char *name, const char *value)
{
    return option(name) && !strcmp(option(name)[1], value);
}

static char *add_region(int slot, uint64_t address, int flags, int fd)
{
    char *memory = mmap(NULL, REGION, PROT_READ | PROT_WRITE, flags, fd, 0);
    struct kvm_userspace_memory_region region = {slot, 0, address, REGION, (uintptr_t)memory};
    CHECK(memory != MAP_FAILED && !ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region));
    return memory;
}

#define LOAD(Header, Segment) \
    for (int n = 0; n < ((Header *)file)->e_phnum; n++) { \
        Segment *it = (Segment *)(file + ((Header *)file)->e_phoff) + n; \
        if (it->p_type == PT_LOAD) \
            memcpy(code + it->p_paddr - CODE, file + it->p_offset, it->p_filesz); \
        entry = ((Header *)file)->e_entry; \
    }

static void load(const char *path)
{
    char *file = mmap(NULL, REGION, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0);
    CHECK(file != MAP_FAILED && file[EI_CLASS] == (is_64_bit ? ELFCLASS64 : ELFCLASS32));
    if (is_64_bit)
        LOAD(Elf64_Ehdr, Elf64_Phdr)
    else
        LOAD(Elf32_Ehdr, Elf32_Phdr)
}

/* With PAE the top table is 32 bytes, and need not begin a page. */
static uint64_t top_table(void)
{
    return SHARED + PAGE + (levels == 3 ? 0x60 : 0);
}

static void map_page(uint64_t virtual, uint64_t physical)
{
    int bits = levels == 2 ? 10 : 9, size = levels == 2 ? 4 : 8;
    char *table = shared + top_table() - SHARED;
    for (int level = levels - 1; level >= 0; level--) {
        char *slot = table + size * (virtual >> (12 + bits * level) & ((1 << bits) - 1));
        uint64_t value = 0;
        memcpy(&value, slot, size);
        if (!value)
            value = (level ? high + (free_table += PAGE) : physical) | (levels == 3 && level == 2 ? 1 : 3);
        memcpy(slot, &value, size);
        table = upper + (value & ~(PAGE - 1)) - high;
    }
}

static void build_guest(const char *kernel)
{
    int file = memfd_create("ram", 0), private = MAP_PRIVATE | MAP_ANONYMOUS;
    CHECK(!ftruncate(file, REGION));
    high = levels < 3 ? 3ul << 30 : 5ul << 30;
    code = add_region(0, CODE, private, -1);
    shared = add_region(1, SHARED, MAP_SHARED, file);
    upper = add_region(2, high, private | (option("--huge") ? MAP_HUGETLB : 0), -1);
    load(kernel);
    if (!option("--no-gdt"))
        ((uint64_t *)shared)[1] = is_64_bit ? 0x00af9b000000ffff : 0x00cf9b000000ffff;

    /* With five levels, at an address that four cannot reach. */
    stacks = !levels ? high + MIB : levels == 5 ? 0xff11000000000000 : 0x70000000;
    if (!levels)
        return;
    for (uint64_t offset = 0; offset < 16 * PAGE; offset += PAGE) {
        map_page(CODE + offset, CODE + offset);
        map_page(stacks + offset, high + MIB + offset);
    }
    map_page(SHARED, SHARED);
    map_page(DEVICE, DEVICE);
}

static void sleep_for(long microseconds)
{
    nanosleep(&(struct timespec){0, 1000 * microseconds}, NULL);
}

void emulate_device(void)
{
    for (int turns = 1000000; turns--;)
        __asm__ volatile("");
}

void handle_port(struct kvm_run *run)
{
    emulate_device();
    if (syncs) {
        CHECK((uint16_t)run->s.regs.regs.rdx == run->io.port);
        run->kvm_dirty_regs = KVM_SYNC_X86_REGS;
    }
}

void wait_for_disk(void)
{
    sleep_for(10000);
}

void wait_for_event(void)
{
    static int halts;
    for (halts++; halts == 20 && naps;)
        sleep(3600);
    sleep_for(10000);
}

static void filter_calls(void)
{
#define ALLOW(call) \
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        ALLOW(ioctl), ALLOW(clock_nanosleep), ALLOW(rt_sigreturn), ALLOW(write), ALLOW(exit),
        ALLOW(exit_group),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

void *run_vcpu(void *argument)
{
    struct vcpu *vcpu = argument;
    struct kvm_run *run = vcpu->run;
    filter_calls();
    for (; !vcpu->must_end; vcpu->exits++) {
        if (syncs_always || (syncs && !vcpu->exits))
            run->kvm_valid_regs = KVM_SYNC_X86_REGS;
        int signals_before = signals_taken;
        if (ioctl(vcpu->fd, KVM_RUN, 0))
            CHECK(errno == EINTR && (is_lenient || signals_taken != signals_before));
        else if (run->exit_reason == KVM_EXIT_IO)
            handle_port(run);
        else if (run->exit_reason == KVM_EXIT_MMIO)
            wait_for_disk();
        else if (run->exit_reason == KVM_EXIT_HLT)
            wait_for_event();
        else
            fail("the exit is known");
    }
    return (void *)syscall(SYS_exit, 0);
}

static void start_vcpu(struct vcpu *vcpu, int id)
{
    vcpu->fd = ioctl(vm, KVM_CREATE_VCPU, id);
    vcpu->run = mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
    struct kvm_cpuid2 *features = calloc(1, 4 * PAGE);
    features->nent = 256;
    CHECK(!ioctl(kvm, KVM_GET_SUPPORTED_CPUID, features) && !ioctl(vcpu->fd, KVM_SET_CPUID2, features));

    struct kvm_sregs system;
    struct kvm_segment data = {.limit = ~0u, .selector = 16, .type = 3, .present = 1, .db = 1, .s = 1, .g = 1};
    CHECK(!ioctl(vcpu->fd, KVM_GET_SREGS, &system));
    system.cs = system.ds = system.es = system.ss = data;
    system.cs.selector = 8, system.cs.type = 11, system.cs.l = is_64_bit, system.cs.db = !is_64_bit;
    system.gdt = (struct kvm_dtable){.base = SHARED, .limit = 23};
    system.cr0 = levels ? 0x80000011 : 0x11;
    system.cr3 = top_table();
    system.cr4 = (levels >= 3) << 5 | (levels == 5) << 12;
    system.efer = is_64_bit ? 0x500 : 0;
    struct kvm_regs registers = {.rip = entry, .rsp = stacks + (id + 1) * STACK_SIZE, .rflags = 2};
    CHECK(!ioctl(vcpu->fd, KVM_SET_SREGS, &system) && !ioctl(vcpu->fd, KVM_SET_REGS, &registers));
    if (option("--stage"))
        vcpu->run->s.regs.regs = registers, vcpu->run->kvm_dirty_regs = KVM_SYNC_X86_REGS;
    CHECK(!pthread_create(&vcpu->thread, NULL, run_vcpu, vcpu));
}

/* Other memory takes the place of its run page. */
static char *remove_vcpu(struct vcpu *vcpu)
{
    vcpu->must_end = 1;
    pthread_join(vcpu->thread, NULL);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return memset(mmap(vcpu->run, run_size, PROT_READ | PROT_WRITE, flags, -1, 0), CANARY, PAGE);
}

static void take_signal(int signal, siginfo_t *info, void *context)
{
    CHECK(info->si_code == SI_QUEUE && info->si_value.sival_int == signals_taken);
    signals_taken++;
}

static int count_other_than(const void *start, int value, size_t len)
{
    int count = 0;
    while (len--)
        count += ((const char *)start)[len] != value;
    return count;
}

static void write_status(const struct vcpu *vcpu)
{
    char path[256], next[256];
    snprintf(path, sizeof path, "%s.status", option("--name")[1]);
    snprintf(next, sizeof next, "%s.next", option("--name")[1]);
    FILE *file = fopen(next, "w");
    fprintf(file, "exits=%lu signals=%d valid=%llu stored=%d\n", vcpu->exits, signals_taken,
            vcpu->run->kvm_valid_regs, count_other_than(&vcpu->run->s, 0, sizeof vcpu->run->s) > 0);
    CHECK(!fclose(file) && !rename(next, path));
}

int main(int count, char **words)
{
    static struct vcpu first, second;
    arguments = words;
    levels = has("--paging", "none") ? 0 : has("--paging", "32") ? 2 : has("--paging", "pae") ? 3
           : has("--paging", "5") ? 5 : 4;
    is_64_bit = levels >= 4, is_lenient = !!option("--lenient"), naps = !!option("--nap");
    syncs = !!option("--sync-regs"), syncs_always = has("--sync-regs", "always");

    sigset_t plugs;
    sigemptyset(&plugs), sigaddset(&plugs, SIGUSR1), sigaddset(&plugs, SIGUSR2);
    sigprocmask(SIG_BLOCK, &plugs, NULL);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = take_signal, .sa_flags = SA_SIGINFO}, NULL);

    kvm = open("/dev/kvm", O_RDWR);
    CHECK(count > 1 && option("--name") && (vm = ioctl(kvm, KVM_CREATE_VM, 0)) >= 0);
    run_size = ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
    build_guest(words[1]);
    start_vcpu(&first, 0);

    char *removed = NULL;
    for (int sent = 0;;) {
        int signal = sigtimedwait(&plugs, NULL, &(struct timespec){0, 100000000});
        if (signal == SIGUSR1)
            start_vcpu(&second, 1);
        if (signal == SIGUSR2)
            removed = remove_vcpu(&second);
        CHECK(!option("--stage") || first.run->s.regs.regs.rip == entry);
        CHECK(!removed || !count_other_than(removed, CANARY, PAGE));
        for (int n = 0; n < 10 && option("--signals"); n++, sleep_for(1000))
            CHECK(!pthread_sigqueue(first.thread, SIGRTMIN, (union sigval){.sival_int = sent++}));
        write_status(&first);
    }
}
