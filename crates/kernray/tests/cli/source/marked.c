/* Code with labels at instructions whose functions and lines are known. */
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#ifdef __s390__
#define MARK(name) __asm__ volatile(#name ": nopr %%r7" ::: "memory")
#else
#define MARK(name) __asm__ volatile(#name ": nop" ::: "memory")
#endif

volatile int sink;

void imported(void);
#ifndef MODULE
NOINLINE void imported(void) { sink = 1; }
#endif

__attribute__((section(".text.unlikely"))) static NOINLINE void rare(void);

INLINE void inner(void) {
    MARK(deep); /* deep */
}

INLINE void middle(void) {
    /* On RISC-V the linker may shorten this call, so the distances after it are relocated. */
    imported();
    inner(); /* calls inner */
    sink = 2;
}

NOINLINE void host(void) {
    for (int i = 0; i < sink; i++)
        middle(); /* calls middle */
    rare();
    MARK(shallow); /* shallow */
}

INLINE void complain(void) {
    MARK(cold); /* cold */
}

static void rare(void) {
    imported();
    complain(); /* calls complain */
}

void fail(void) {
    host(); /* calls host */
    MARK(returned); /* returned */
}
