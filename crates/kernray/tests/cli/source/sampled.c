/* Samples itself as `--call-graph dwarf` would, and needs no C library. For each signal it writes
 * the first 64 words of the context, the size of the stack, and the stack. */
#define NOINLINE __attribute__((noinline))
typedef unsigned long word;

#if defined __x86_64__
enum { WRITE = 1, EXIT = 60, SIGACTION = 13, SETITIMER = 38 };
#define TRAP "syscall"
#define REGISTERS(with) with("rax", "rax", "rdi", "rsi", "rdx", "r10")
#elif defined __i386__
enum { WRITE = 4, EXIT = 1, SIGACTION = 174, SETITIMER = 104 };
#define TRAP "int $0x80"
#define REGISTERS(with) with("eax", "eax", "ebx", "ecx", "edx", "esi")
#elif defined __arm__
enum { WRITE = 4, EXIT = 1, SIGACTION = 174, SETITIMER = 104 };
/* Thumb's frame pointer is also where the number goes. */
#define TRAP "push {r7}; mov r7, r4; svc 0; pop {r7}"
#define REGISTERS(with) with("r0", "r4", "r0", "r1", "r2", "r3")
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
#elif defined __aarch64__
enum { WRITE = 64, EXIT = 93, SIGACTION = 134, SETITIMER = 103 };
#define TRAP "svc 0"
#define REGISTERS(with) with("x0", "x8", "x0", "x1", "x2", "x3")
#else
enum { WRITE = 64, EXIT = 93, SIGACTION = 134, SETITIMER = 103 };
#define TRAP "ecall"
#define REGISTERS(with) with("a0", "a7", "a0", "a1", "a2", "a3")
#endif

#define DECLARE(out, n, a, b, c, d)                                                   \
    register word result __asm__(out), r __asm__(n) = number, w __asm__(a) = first,   \
        x __asm__(b) = (word)second, y __asm__(c) = third, z __asm__(d) = 8

static NOINLINE void call(word number, word first, const void *second, word third) {
    REGISTERS(DECLARE);
    __asm__ volatile(TRAP : "=r"(result) : "r"(r), "r"(w), "r"(x), "r"(y), "r"(z) : "memory"
#ifdef __x86_64__
                     , "rcx", "r11"
#endif
    );
}

static volatile word sink, top, taken, is_working;

static void take_sample(int signal, void *info, word *context) {
    word size = (top - context[STACK_POINTER]) & ~7;
    if (!is_working)
        return;
    call(WRITE, 1, context, 64 * sizeof(word));
    call(WRITE, 1, &size, sizeof size);
    call(WRITE, 1, (void *)context[STACK_POINTER], size);
    is_working = 0;
    if (++taken == SAMPLES)
        call(EXIT, 0, 0, 0);
}

NOINLINE word leaf(word n) { return sink * n + 1; }

/* Its frame's size is not known until it runs. */
NOINLINE word variable(word n) {
    volatile word room[n % 4 + 1];
    room[0] = leaf(n);
    return room[0] + 1;
}

/* It keeps values in the registers that its caller's frame may depend on. */
NOINLINE word busy(word n) {
    volatile word room[40];
    word a = sink, b = sink, c = sink, d = sink;
    room[n % 32] = variable(n);
    return a * room[n % 32] + b * leaf(c) + d;
}

NOINLINE void work(void) {
    while (taken < SAMPLES) {
        /* However slow the handler is, the program gets somewhere between two samples. */
        is_working = 1;
        sink = busy(sink + 1);
    }
}

void restore(void);
#if defined __x86_64__
__asm__(".text; restore: mov $15, %eax; syscall");
#elif defined __i386__
__asm__(".text; restore: mov $173, %eax; int $0x80");
#endif

#ifdef IN_HANDLER
/* The work is done in a signal handler, which returns to the C library's usual trampoline. */
NOINLINE void handler(void) {
    work();
    sink++;
}

NOINLINE void faulty(void) {
    if (!sink)
        __builtin_trap();
}

void enter_handler(void);
#if defined __x86_64__
__asm__(".text; enter_handler: movq $1f, (%rsp); jmp handler; nop; 1: movq $15, %rax; syscall");
#elif defined __aarch64__
__asm__(".text; enter_handler: adr x30, 1f; b handler; nop; 1: mov x8, #139; svc 0");
#else
__asm__(".text; enter_handler: lla ra, 1f; j handler; nop; 1: li a7, 139; ecall");
#endif
#endif

void _start(void) {
    enum { SIGINFO = 4, RESTORER = 0x4000000, ILLEGAL = 4, BREAKPOINT = 5, ALARM = 14 };
#if defined __x86_64__ || defined __i386__
    static void *const action[8] = {take_sample, (void *)(SIGINFO | RESTORER), restore};
#else
    static void *const action[8] = {take_sample, (void *)SIGINFO};
#endif
    static const word timer[4] = {0, 200, 0, 200};
    volatile word here;
    top = (word)&here + 64;
    call(SIGACTION, ALARM, action, 0);
    call(SETITIMER, 0, timer, 0);
#ifdef IN_HANDLER
    static void *const on_trap[8] = {enter_handler, (void *)(SIGINFO | RESTORER)};
    call(SIGACTION, ILLEGAL, on_trap, 0);
    call(SIGACTION, BREAKPOINT, on_trap, 0);
    faulty();
#else
    work();
#endif
    here = 0;
}
