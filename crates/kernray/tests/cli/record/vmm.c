/* The least VMM: runs a flat 32-bit image at 1 MiB under KVM, until it writes to port 0xf4.
 * Other devices ignore it, and each halt lasts 50 ms, or a second if SLOW is set.
 * Usage: vmm IMAGE READY [-name NAME]. READY is made just before the guest starts. */
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BASE = 1 << 20, SIZE = 2 << 20 };

int main(int argc, char **argv) {
    int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    char *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct kvm_userspace_memory_region region = {.memory_size = SIZE,
                                                 .userspace_addr = (unsigned long)memory};
    if (argc < 3 || read(open(argv[1], O_RDONLY), memory + BASE, SIZE - BASE) <= 0 ||
        ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region))
        return 1;

    int cpu = ioctl(vm, KVM_CREATE_VCPU, 0);
    struct kvm_sregs system;
    struct kvm_regs registers = {.rip = BASE, .rsp = BASE, .rflags = 2};
    struct kvm_segment flat = {.limit = ~0u, .selector = 8, .type = 11, .present = 1, .db = 1,
                               .s = 1, .g = 1};
    ioctl(cpu, KVM_GET_SREGS, &system);
    system.cs = flat;
    flat.selector = 16, flat.type = 3;
    system.ds = system.es = system.ss = flat;
    system.cr0 |= 1;
    if (ioctl(cpu, KVM_SET_SREGS, &system) || ioctl(cpu, KVM_SET_REGS, &registers))
        return 1;
    close(creat(argv[2], 0600));
    struct kvm_run *run = mmap(0, sizeof *run, PROT_READ, MAP_SHARED, cpu, 0);
    while (!ioctl(cpu, KVM_RUN, 0)) {
        if (run->exit_reason == KVM_EXIT_HLT)
            usleep(getenv("SLOW") ? 999999 : 50000);
        else if (run->exit_reason == KVM_EXIT_IO && run->io.port == 0xf4)
            return 0;
        else if (run->exit_reason != KVM_EXIT_IO && run->exit_reason != KVM_EXIT_MMIO)
            break;
    }
    return 1;
}
