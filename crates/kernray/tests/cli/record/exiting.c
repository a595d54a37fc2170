/* A guest for vmm.c, in which each function makes one kind of exit a known number of times. */
#define TIMES(count) for (int left = count; left; left--)

void probe(void), post(void), ring(void), ask(void), idle(void);

void _start(void) {
    probe(), post(), ring(), ask(), idle();
    asm volatile("out %al, $0xf4");
}

void probe(void) { TIMES(300) asm volatile("cpuid" ::: "eax", "ebx", "ecx", "edx"); }

void post(void) { TIMES(200) asm volatile("out %al, $0x80"); }

void ring(void) { TIMES(100) *(volatile int *)0x20000000 = 1; }

void ask(void) { TIMES(50) asm volatile("rdmsr" ::"c"(0x1b) : "eax", "edx"); }

void idle(void) { TIMES(10) asm volatile("hlt"); }
