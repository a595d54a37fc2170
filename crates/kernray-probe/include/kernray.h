/*
 * kernray's probe for kernels and firmware in C or C++. docs/probe.md is the guide.
 *
 * It needs GCC or Clang with -ffreestanding, and no library. Include it anywhere. In one file,
 * first define KERNRAY_IMPLEMENTATION and whichever of the settings below apply. Define KERNRAY_OFF
 * for every file to compile the probe out. Names that start with kr_ or KR_ are private.
 *
 * Setting               Default  Meaning
 * KERNRAY_CPUS          1        How many CPUs are recorded
 * KERNRAY_WORDS         4096     Machine words in each CPU's ring: a power of two, from 64 on
 * KERNRAY_DEPTH         32       The most callers in a sample: up to 64, and a quarter of the ring
 * KERNRAY_CALLS         0        Room for call counts: a power of two. It also defines the hooks
 *                                that -finstrument-functions calls, and on x86 those of -pg
 * KERNRAY_CPU()         0        The current CPU, from 0
 * KERNRAY_TASK()        0        Any number for the current task
 * KERNRAY_SPACE()       0        Any number for the current address space
 * KERNRAY_NOW()         0        A 64-bit clock that all CPUs share
 * KERNRAY_CLOCK_HZ()    0        Its rate; with 0, samples have no times
 * KERNRAY_BUILD_ID      none     The kernel's GNU build id, of KERNRAY_BUILD_ID_SIZE (20) bytes
 * KERNRAY_ANNOUNCE()    nothing  Run by kernray_drain at the start and then about once a second:
 *                                announce the images and tasks that exist, for a late reader
 * KERNRAY_METER()       see below  What timed regions are measured with, which wraps at
 *                                KERNRAY_METER_BITS (64) and counts KERNRAY_METER_UNIT
 * KERNRAY_METER_HZ()    0        Its rate, if that is fixed and known
 *
 * CPU, TASK, SPACE and NOW run wherever a sample is taken. If that is an NMI, they take no lock.
 * The meter is the time-stamp counter on x86, CNTVCT_EL0 on arm64 and `cycle` on RISC-V. Other
 * processors have timed regions only if it is defined.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef KERNRAY_H
#define KERNRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__i386__) || defined(__x86_64__)
#define KR_X86
#elif defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define KR_CORTEX_M
#elif defined(__riscv) && !defined(__riscv_32e) && (defined(__riscv_zicsr) || defined(__clang__))
#define KR_SBI
#endif

#define KR_PLAIN __attribute__((no_instrument_function))
#define KR_INLINE static inline KR_PLAIN __attribute__((always_inline, unused))
#ifdef KERNRAY_OFF
#define KR_API KR_INLINE
#define KR_OFF(...) { __VA_ARGS__; }
#else
#define KR_API KR_PLAIN
#define KR_OFF(...) ;
#endif

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#ifdef __cplusplus
extern "C" {
#endif

/* Starting and stopping. Structures may gain fields, for which zero will mean what it does today. */

enum kernray_unit {
    KERNRAY_UNIT_INSTRUCTIONS = 2,
    KERNRAY_UNIT_CYCLES = 3,
    KERNRAY_UNIT_EVENTS = 4,
    KERNRAY_UNIT_TICKS = 5 /* Of a timer with a fixed rate. */
};

enum { KR_NANOSECONDS = 1, KR_TIMER = 3, KR_TIMER_NMI = 4, KR_COUNTER = 5, KR_INTERRUPTS = 6 };

/* What a sample stands for. A trigger gives one; the functions below serve other interrupts. */
struct kernray_sampling {
    uint8_t kr_method, kr_unit, kr_event, kr_maskable;
    uint32_t kr_weight;
};

KR_INLINE struct kernray_sampling kr_sampling(int method, int unit, uint32_t weight, bool maskable)
{
    struct kernray_sampling sampling = {(uint8_t)method, (uint8_t)unit, 0, maskable, weight};
    return sampling;
}

/* No samples: the probe only times regions or counts calls. */
KR_INLINE struct kernray_sampling kernray_sampling_none(void)
{
    return kr_sampling(0, 0, 0, false);
}

/* From whatever interrupts the kernel takes anyway. */
KR_INLINE struct kernray_sampling kernray_sampling_interrupts(void)
{
    return kr_sampling(KR_INTERRUPTS, 0, 0, true);
}

/* From a timer's interrupt, `hz` times a second on each CPU. */
KR_INLINE struct kernray_sampling kernray_sampling_timer(uint32_t hz)
{
    return hz ? kr_sampling(KR_TIMER, KR_NANOSECONDS, 1000000000 / hz, true)
              : kernray_sampling_interrupts();
}

/* The same, but the interrupt also arrives while the kernel has interrupts off. */
KR_INLINE struct kernray_sampling kernray_sampling_non_maskable(struct kernray_sampling sampling)
{
    if (sampling.kr_method == KR_TIMER)
        sampling.kr_method = KR_TIMER_NMI;
    sampling.kr_maskable = false;
    return sampling;
}

/* Starts recording on all CPUs. It waits for a drain in progress: not for an interrupt. */
KR_API void kernray_start(struct kernray_sampling sampling) KR_OFF()

/* Stops recording. Drain until nothing is left, to get the last records and the totals. */
KR_API void kernray_stop(void) KR_OFF()

/* Sampling */

struct kernray_sample {
    uintptr_t address;       /* The interrupted instruction. */
    uintptr_t frame_pointer; /* It may hold any value. In Thumb code it is r7. */
    uintptr_t link;          /* The link register, for `copy` and for GCC's leaves on RISC-V; else 0. */
    /* All of this must be readable without a fault. With both 0, no callers are recorded. */
    uintptr_t stack_start, stack_end;
    /* Instead of walking frame pointers, keep up to 512 bytes, and a quarter of the ring, for
     * kernray to unwind. `stack_start` must then be the interrupted stack pointer. */
    bool copy;
    bool user, idle, interrupts_off;
};

/* Records a sample, or counts it as dropped. Safe anywhere, even in an NMI inside the probe. */
KR_API void kernray_record(const struct kernray_sample *sample) KR_OFF()

/* Draining */

/* Takes as many of the bytes as there is room for, perhaps none, and returns how many. */
typedef size_t kernray_sink(void *context, const uint8_t *bytes, size_t count);

/* Sends as much as the sink takes without waiting, and returns whether that was everything.
 * It returns false at once while another call is in progress. */
KR_API bool kernray_drain(kernray_sink *sink, void *context) KR_OFF(return true)

/* Sinks for ports that the kernel has set up, and may go on printing to. */
#ifdef KR_X86
/* The context is the port, such as (void *)0x3f8. The second needs the FIFO switched on. */
KR_API size_t kernray_uart16550(void *port, const uint8_t *bytes, size_t count) KR_OFF(return count)
KR_API size_t kernray_uart16550_fifo(void *port, const uint8_t *bytes, size_t count) KR_OFF(return count)
/* Port 0xe9 of QEMU and Bochs. */
KR_API size_t kernray_debugcon(void *unused, const uint8_t *bytes, size_t count) KR_OFF(return count)
#endif
KR_API size_t kernray_pl011(void *address, const uint8_t *bytes, size_t count) KR_OFF(return count)

/* A memory-mapped 16550, as the context of the sink below. */
struct kernray_uart {
    uintptr_t address;
    bool wide; /* Its registers have 4 bytes each, instead of 1. */
    bool fifo; /* Its FIFO is switched on, so it can take 16 bytes at a time. */
};

KR_API size_t kernray_uart16550_mmio(void *uart, const uint8_t *bytes, size_t count) KR_OFF(return count)

/* Announcing. These work before the start too, and return false if the ring had no room. */

enum kernray_image_kind { KERNRAY_IMAGE_KERNEL, KERNRAY_IMAGE_MODULE, KERNRAY_IMAGE_PROGRAM };

/* Code that was placed at run time. A kernel that runs where it was linked needs none. */
struct kernray_image {
    enum kernray_image_kind kind;
    const char *name; /* That of its file. */
    uintptr_t start, end;
    uintptr_t space; /* A program's, as KERNRAY_SPACE() gives it. */
    /* Run-time addresses minus the file's. Without it, `start` is the file's first loaded byte. */
    bool has_shift;
    intptr_t shift;
    const void *build_id;
    size_t build_id_size;
};

KR_API bool kernray_loaded(const struct kernray_image *image) KR_OFF(return true)
KR_API bool kernray_unloaded(const struct kernray_image *image) KR_OFF(return true)

/* Names a task: a thread of `process`, or of none if that is 0. */
KR_API bool kernray_name_task(uintptr_t task, uintptr_t process, const char *name) KR_OFF(return true)

/* Timed regions. Spans may nest, and those with one name are one region. */

struct kernray_span {
    struct kr_cpu *kr_cpu;
    const char *kr_name;
    uintptr_t kr_time, kr_nesting;
    uint64_t kr_start;
};

/* The name must last for ever, as a literal does. */
KR_API void kernray_span_begin(struct kernray_span *span, const char *name) KR_OFF()
KR_API void kernray_span_end(struct kernray_span *span) KR_OFF()

/* Times the rest of the enclosing block. */
#define KERNRAY_SPAN(name) KR_SPAN(KR_JOIN(kr_span_, __COUNTER__), name)
#define KR_SPAN(span, name) \
    struct kernray_span span __attribute__((cleanup(kernray_span_end))); \
    kernray_span_begin(&span, name)
#define KR_JOIN(a, b) KR_PASTE(a, b)
#define KR_PASTE(a, b) a##b

/* Counts a call of the function that holds the address `function`, to return to `caller` or 0. */
KR_API void kernray_count_call(uintptr_t function, uintptr_t caller) KR_OFF()

/* Names, from the table that `kernray symtab` makes. Bytes that hold none know no function. */

struct kernray_symtab {
    const void *start, *end;
    intptr_t shift; /* How far the kernel runs from the addresses in its file. */
};

/* The name of the function that holds an instruction, or NULL. `offset` may be NULL. */
KR_API const char *kernray_function_at(const struct kernray_symtab *symtab, uintptr_t address,
                                       uintptr_t *offset) KR_OFF(return NULL)

/* The same for the function that made a call, whose return address may lie in the next one. */
KR_API const char *kernray_caller_at(const struct kernray_symtab *symtab, uintptr_t return_address,
                                     uintptr_t *offset) KR_OFF(return NULL)

/* Finds up to `most` return addresses, innermost first, reading only the stack that is given. */
KR_API size_t kernray_callers(uintptr_t frame_pointer, uintptr_t stack_start, uintptr_t stack_end,
                              uintptr_t *callers, size_t most) KR_OFF(return 0)

struct kernray_profile_row {
    uintptr_t kr_start;
    uint32_t kr_self, kr_total, kr_latest;
};

/* A profile by function, for a kernel with no host. All but the first three start as zero. */
struct kernray_profile {
    const struct kernray_symtab *symtab;
    struct kernray_profile_row *rows; /* One for each function that is to be listed, all zero at first. */
    size_t row_count;
    uint32_t kr_samples, kr_unknown, kr_unlisted;
    uintptr_t kr_dropped;
};

/* Use it in place of kernray_drain. Timed regions and announcements are thrown away. */
KR_API void kernray_tally(struct kernray_profile *profile) KR_OFF()
KR_API void kernray_print_profile(const struct kernray_profile *profile, void (*put)(char)) KR_OFF()

/* Triggers. After a stop, one interrupt may still be on its way. */

#ifdef KR_X86
/* Takes over the interval timer (the PIT), to raise an NMI about `hz` times a second, clamped to
 * between 19 and 20,000. The I/O APIC (physical address 0xfec00000) is mapped at `io_apic`. Nothing
 * needs acknowledging. If the PIT does not count, the stream carries a warning.
 *
 * The NMI goes to this CPU, and to those that join. If KERNRAY_CPUS is above 1 and none has joined
 * yet, it is broadcast instead. That resets a PC with a CPU that the kernel has not started. */
KR_API struct kernray_sampling kernray_timer_nmi_start(uint32_t hz, uintptr_t io_apic)
    KR_OFF(return kernray_sampling_none())
KR_API void kernray_timer_nmi_stop(uintptr_t io_apic) KR_OFF()

/* Asks for the NMI on this CPU. The CPU that starts the timer joins before that; the others may
 * join at any time. The local APIC is enabled and, unless it is in x2APIC mode, stays mapped at
 * `apic` on every CPU. Returns false if the APIC id is above 254. */
KR_API bool kernray_timer_nmi_join(uintptr_t apic) KR_OFF(return true)

/* Call it in the NMI, on every CPU. The I/O APIC reaches only the CPU that started the timer; there,
 * this passes the NMI on to the others that have joined. */
KR_API void kernray_timer_nmi_relay(void) KR_OFF()
#endif

#ifdef KR_CORTEX_M
/* Takes over SysTick, to raise its exception every `period` cycles, clamped to between 2,000 and
 * 2^24. Its priority is left alone: it samples only handlers of a lower one. */
KR_API struct kernray_sampling kernray_systick_start(uint32_t period) KR_OFF(return kernray_sampling_none())
KR_API void kernray_systick_stop(void) KR_OFF()

/* Defines `name` for the vector table. It calls `void handler(struct kernray_sample *)` with the
 * interrupted code's address and registers. That sets `stack_end`, and records the sample. */
#define KERNRAY_EXCEPTION_HANDLER(name, handler) \
    KR_EXTERN KR_PLAIN __attribute__((used)) void kr_handle_##name(const struct kr_exception *); \
    void kr_handle_##name(const struct kr_exception *kr_entry) \
    { \
        struct kernray_sample kr_sample; \
        kr_fill_sample(&kr_sample, kr_entry); \
        handler(&kr_sample); \
    } \
    KR_EXTERN KR_PLAIN __attribute__((naked)) void name(void); \
    void name(void) \
    { \
        /* Bit 2 of EXC_RETURN tells which stack the frame is on. */ \
        __asm__(".syntax unified\n mov r2, lr\n mrs r0, msp\n lsls r1, r2, #29\n bpl 1f\n mrs r0, psp\n" \
                "1: mov r1, r7\n push {r0, r1, r2, lr}\n mov r0, sp\n bl kr_handle_" #name "\n" \
                "pop {r0, r1, r2, pc}"); \
    }
#ifdef __cplusplus
#define KR_EXTERN extern "C"
#else
#define KR_EXTERN extern
#endif

struct kr_exception {
    const uintptr_t *frame; /* Where the CPU pushed r0 to r3, r12, lr, pc and xPSR. */
    uintptr_t r7, exception_return;
};

/* Field by field, since an initializer may become a call of memset. */
KR_INLINE void kr_fill_sample(struct kernray_sample *sample, const struct kr_exception *entry)
{
    bool has_floats = !(entry->exception_return & 1 << 4), is_padded = entry->frame[7] & 1 << 9;
    sample->address = entry->frame[6];
    sample->frame_pointer = entry->r7;
    sample->link = entry->frame[5];
    sample->stack_start = (uintptr_t)(entry->frame + (has_floats ? 26 : 8) + is_padded);
    sample->stack_end = sample->stack_start;
    sample->copy = sample->user = sample->idle = sample->interrupts_off = false;
}
#endif

#if defined(KR_X86) || defined(KR_SBI)
enum kernray_event {
    KERNRAY_EVENT_CYCLES,
    KERNRAY_EVENT_INSTRUCTIONS,
    KERNRAY_EVENT_CACHE_MISSES,
    KERNRAY_EVENT_BRANCH_MISSES,
    KERNRAY_EVENT_RAW
};

enum kernray_status {
    KERNRAY_OK,
    KERNRAY_NO_COUNTERS,
    KERNRAY_NO_SUCH_EVENT,
    KERNRAY_IN_USE,
    KERNRAY_PERIOD_TOO_SHORT /* Below 2,000 cycles or instructions, or 32 of any other event. */
};

/* A performance counter, shared by all CPUs that start it.
 *
 * On x86 it is for ring 0. Counter 0 samples, by NMI, and counter 1 only counts. This has been
 * tested against a model of the registers, and never on hardware.
 * On RISC-V it is for supervisor mode under the SBI. Sampling needs Sscofpmf, and has cause 13. */
struct kernray_counter {
    enum kernray_event event;
    uint32_t period; /* It interrupts after so many events, below 2^31. With 0, it only counts. */
    uint64_t raw;    /* For KERNRAY_EVENT_RAW: the event's number, as in perf's rNNN. */
#ifdef KR_X86
    const struct kr_layout *kr_layout;
    uintptr_t kr_apic;
    bool take_over; /* Start even if it is running, as firmware or an earlier boot may leave it. */
#else
    /* One more than the SBI's index; the n of its hpmcounterN; whether it needs stopping. */
    uintptr_t kr_index, kr_number, kr_is_ours;
#endif
};

#ifdef KR_X86
/* Starts it on this CPU. For sampling, the local APIC is enabled and, unless it is in x2APIC mode,
 * mapped at `apic`. */
KR_API enum kernray_status kernray_counter_start(struct kernray_counter *counter, uintptr_t apic)
    KR_OFF(return KERNRAY_NO_COUNTERS)
#else
/* Starts it on this hart, and for sampling enables its interrupt in `sie`. */
KR_API enum kernray_status kernray_counter_start(struct kernray_counter *counter)
    KR_OFF(return KERNRAY_NO_COUNTERS)
#endif

/* For kernray_start. */
KR_API struct kernray_sampling kernray_counter_sampling(const struct kernray_counter *counter)
    KR_OFF(return kernray_sampling_none())

/* Call it in the interrupt. If this counter raised it, this starts the next period and says so. */
KR_API bool kernray_counter_acknowledge(const struct kernray_counter *counter) KR_OFF(return false)

/* This CPU's count, of which at least the low 40 bits are valid on x86, and 32 on RISC-V. */
KR_API uint64_t kernray_counter_read(const struct kernray_counter *counter) KR_OFF(return 0)
KR_API void kernray_counter_stop(const struct kernray_counter *counter) KR_OFF()
#endif

#ifdef __cplusplus
}
#endif
#pragma GCC diagnostic pop
#endif /* KERNRAY_H */

/* ================================ The rest is the implementation. ================================ */
#if defined(KERNRAY_IMPLEMENTATION) && !defined(KERNRAY_OFF) && !defined(KR_IMPLEMENTED)
#define KR_IMPLEMENTED

#ifndef KERNRAY_CPUS
#define KERNRAY_CPUS 1
#endif
#ifndef KERNRAY_WORDS
#define KERNRAY_WORDS 4096
#endif
#ifndef KERNRAY_DEPTH
#define KERNRAY_DEPTH 32
#endif
#ifndef KERNRAY_CALLS
#define KERNRAY_CALLS 0
#endif
#ifndef KERNRAY_CPU
#define KERNRAY_CPU() 0
#endif
#ifndef KERNRAY_TASK
#define KERNRAY_TASK() 0
#endif
#ifndef KERNRAY_SPACE
#define KERNRAY_SPACE() 0
#endif
#ifndef KERNRAY_NOW
#define KERNRAY_NOW() 0
#endif
#ifndef KERNRAY_CLOCK_HZ
#define KERNRAY_CLOCK_HZ() 0
#endif
#ifndef KERNRAY_BUILD_ID
#define KERNRAY_BUILD_ID ""
#define KERNRAY_BUILD_ID_SIZE 0
#elif !defined(KERNRAY_BUILD_ID_SIZE)
#define KERNRAY_BUILD_ID_SIZE 20
#endif
#ifndef KERNRAY_ANNOUNCE
#define KERNRAY_ANNOUNCE() (void)0
#endif
#ifndef KERNRAY_METER_HZ
#define KERNRAY_METER_HZ() 0
#endif

#if KERNRAY_CPUS < 1 || KERNRAY_DEPTH > 64
#error "KERNRAY_CPUS must be at least 1, and KERNRAY_DEPTH at most 64"
#elif KERNRAY_WORDS < 64 || KERNRAY_WORDS & (KERNRAY_WORDS - 1) || KERNRAY_CALLS & (KERNRAY_CALLS - 1)
#error "KERNRAY_WORDS must be 64, 128, 256, ... and KERNRAY_CALLS 0 or a power of two"
#endif

/* Each processor's number in ELF, and DWARF's for its stack pointer, frame pointer and link. */
#if defined(__i386__)
#define KR_MACHINE 3
#define KR_REGISTERS 4, 5
#elif defined(__x86_64__)
#define KR_MACHINE 62
#define KR_REGISTERS 7, 6
#elif defined(__arm__)
#define KR_MACHINE 40
#define KR_REGISTERS 13, 7, 14
#elif defined(__aarch64__)
#define KR_MACHINE 183
#define KR_REGISTERS 31, 29, 30
#elif defined(__riscv)
#define KR_MACHINE 243
#define KR_REGISTERS 2, 8, 1
#else
#error "kernray.h knows x86, ARM and RISC-V. Elsewhere, print samples as KRAY lines of text"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define KR_STATIC static KR_PLAIN __attribute__((unused))
#define KR_WORD sizeof(uintptr_t)
#define KR_COUNT(array) (sizeof(array) / sizeof *(array))
#define KR_MIN(a, b) ((a) < (b) ? (a) : (b))

/* In functions of their own, where none of our local variables can shadow a name of the kernel's. */
KR_INLINE size_t kr_cpu_number(void) { return (size_t)(KERNRAY_CPU()); }
KR_INLINE uintptr_t kr_task(void) { return (uintptr_t)(KERNRAY_TASK()); }
KR_INLINE uintptr_t kr_space(void) { return (uintptr_t)(KERNRAY_SPACE()); }
KR_INLINE uint64_t kr_clock(void) { return (uint64_t)(KERNRAY_NOW()); }

/* ---- Atomic words ---- */

#define KR_LOAD(word, order) __atomic_load_n(word, __ATOMIC_##order)
#define KR_STORE(word, value, order) __atomic_store_n(word, value, __ATOMIC_##order)

#if !defined(__ARM_ARCH_6M__) && (!defined(__riscv) || defined(__riscv_atomic))
KR_INLINE bool kr_compare_and_swap(uintptr_t *word, uintptr_t old, uintptr_t value)
{
    return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

KR_INLINE uintptr_t kr_add(uintptr_t *word, uintptr_t amount)
{
    return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}
#else
/* Such a chip has one CPU, and can be atomic only against the interrupts that it can mask. */
#undef KR_LOAD
#undef KR_STORE
#define KR_BARRIER __asm__ volatile("" : : : "memory")
#define KR_LOAD(word, order) __extension__({ uintptr_t kr = *(volatile uintptr_t *)(word); KR_BARRIER; kr; })
#define KR_STORE(word, value, order) __extension__({ KR_BARRIER; *(volatile uintptr_t *)(word) = (value); })

KR_INLINE bool kr_compare_and_swap(uintptr_t *word, uintptr_t old, uintptr_t value)
{
    uintptr_t mask;
#ifdef __arm__
    __asm__ volatile("mrs %0, primask; cpsid i" : "=r"(mask) : : "memory");
#else
    __asm__ volatile("csrrci %0, mstatus, 8" : "=r"(mask) : : "memory");
#endif
    bool is_old = *word == old;
    if (is_old)
        *word = value;
#ifdef __arm__
    __asm__ volatile("msr primask, %0" : : "r"(mask) : "memory");
#else
    __asm__ volatile("csrs mstatus, %0" : : "r"(mask & 8) : "memory");
#endif
    return is_old;
}

KR_INLINE uintptr_t kr_add(uintptr_t *word, uintptr_t amount)
{
    uintptr_t old;
    do
        old = KR_LOAD(word, RELAXED);
    while (!kr_compare_and_swap(word, old, old + amount));
    return old;
}
#endif

/* ---- The ring ----
 *
 * A writer reserves words by moving `head`, fills them, and last of all sets the first, which is zero
 * until then. So one that interrupts another just takes the next words. The reader zeroes what it
 * has read. A record never wraps: one with tag 0 pads out the end of the ring. */

enum { KR_SAMPLES, KR_SPANS, KR_CALLS };
enum { KR_TAG_SAMPLE = 1, KR_TAG_SPAN, KR_TAG_FRAME, KR_TAG_KIND = 3 };

/* The ring's words follow it. */
struct kr_cpu {
    uintptr_t dropped[2], nesting, head, tail;
};

struct kr_reservation {
    uintptr_t *body, size, end;
};

struct kr_record {
    uintptr_t tag, size;
    const uintptr_t *body;
};

KR_INLINE uintptr_t *kr_words(struct kr_cpu *cpu)
{
    return (uintptr_t *)(cpu + 1);
}

/* Reserves a body of `size` words in a ring of `n`, if that then holds no more than `limit`. */
KR_INLINE bool kr_reserve(struct kr_cpu *cpu, size_t n, size_t size, size_t limit,
                          struct kr_reservation *reservation)
{
    for (;;) {
        uintptr_t head = KR_LOAD(&cpu->head, RELAXED), at = head % n, end = head + size + 1;
        bool fits = at + size < n;
        /* Signed, since `tail` may have passed a stale `head`. */
        if ((intptr_t)(end - KR_LOAD(&cpu->tail, ACQUIRE)) > (intptr_t)limit)
            return false;
        /* Padding is shorter than the record, so there is room for it. */
        if (!kr_compare_and_swap(&cpu->head, head, fits ? end : head + n - at))
            continue;
        if (fits) {
            reservation->body = kr_words(cpu) + at + 1;
            reservation->size = size;
            reservation->end = end;
            return true;
        }
        KR_STORE(kr_words(cpu) + at, n - at, RELEASE);
    }
}

/* Leaves an eighth of the ring, so that announcements get through a flood of samples. */
KR_INLINE bool kr_reserve_or_drop(struct kr_cpu *cpu, size_t n, int what, size_t size,
                                  struct kr_reservation *reservation)
{
    if (kr_reserve(cpu, n, size, n - n / 8, reservation))
        return true;
    kr_add(&cpu->dropped[what], 1);
    return false;
}

/* Words past `used` are untouched, and are given back unless another record already follows. */
KR_INLINE void kr_commit(struct kr_cpu *cpu, const struct kr_reservation *reservation, uintptr_t tag, size_t used)
{
    uintptr_t spare = reservation->size - used;
    bool shrinks = spare && kr_compare_and_swap(&cpu->head, reservation->end, reservation->end - spare);
    KR_STORE(reservation->body - 1, tag << 16 | used << 8 | ((shrinks ? used : reservation->size) + 1), RELEASE);
}

KR_STATIC void kr_pop(struct kr_cpu *cpu, size_t n)
{
    uintptr_t tail = cpu->tail, *record = kr_words(cpu) + (tail & (n - 1)), length = *record & 0xff;
    for (uintptr_t i = 0; i < length; i++)
        KR_STORE(record + i, 0, RELAXED);
    KR_STORE(&cpu->tail, tail + length, RELEASE);
}

KR_STATIC bool kr_front(struct kr_cpu *cpu, size_t n, struct kr_record *record)
{
    for (;; kr_pop(cpu, n)) {
        uintptr_t *start = kr_words(cpu) + (cpu->tail & (n - 1)), first = KR_LOAD(start, ACQUIRE);
        record->tag = first >> 16;
        record->size = first >> 8 & 0xff;
        record->body = start + 1;
        if (!first || record->tag)
            return first != 0;
    }
}

/* ---- Frames, as docs/stream.md specifies them ---- */

enum { KR_HEADER, KR_SAMPLE, KR_LOSS, KR_LOAD_RECORD, KR_UNLOAD, KR_TASK, KR_REGION, KR_SPAN_RECORD, KR_CALL, KR_NOTE };
enum { KR_NOT_WALKED, KR_COMPLETE, KR_TOO_DEEP, KR_UNREADABLE, KR_BAD_FRAME, KR_COPIED = 6 };
enum { KR_CLOCK_BITS = 28, KR_MAX_NAME_BYTES = 128, KR_MAX_BUILD_ID_BYTES = 32, KR_MAX_FRAME_BYTES = 832 };

struct kr_frame {
    uint8_t *bytes; /* NULL only to count them. */
    size_t length;
    uint32_t pending, count;
    uint16_t crc;
};

KR_STATIC void kr_put(struct kr_frame *frame, uint32_t byte)
{
    if (frame->bytes)
        frame->bytes[frame->length] = (uint8_t)byte;
    frame->length++;
}

KR_STATIC void kr_emit(struct kr_frame *frame)
{
    uint32_t bits = (frame->pending & 63) >= 60 ? 6 : 7;
    uint32_t byte = 0x80 | (frame->pending & ((1u << bits) - 1)), x = (uint32_t)frame->crc >> 8 ^ byte;
    frame->pending >>= bits;
    frame->count -= KR_MIN(bits, frame->count);
    x ^= x >> 4;
    frame->crc = (uint16_t)((uint32_t)frame->crc << 8 ^ x << 12 ^ x << 5 ^ x);
    kr_put(frame, byte);
}

KR_STATIC void kr_bits(struct kr_frame *frame, uint64_t value, uint32_t width)
{
    for (uint32_t step; (step = KR_MIN(width, 16)) != 0; width -= step, value >>= 16) {
        frame->pending |= ((uint32_t)value & ((1u << step) - 1)) << frame->count;
        for (frame->count += step; frame->count >= 7;)
            kr_emit(frame);
    }
}

KR_STATIC void kr_number(struct kr_frame *frame, uint64_t value)
{
    uint32_t nibbles = 0;
    for (uint64_t rest = value; rest && nibbles < 15; rest >>= 4)
        nibbles++;
    kr_bits(frame, nibbles, 4);
    kr_bits(frame, value, nibbles == 15 ? 64 : nibbles * 4);
}

KR_STATIC void kr_address(struct kr_frame *frame, uint64_t value)
{
    kr_bits(frame, value >> 63, 1);
    kr_number(frame, value >> 63 ? ~value : value);
}

KR_STATIC void kr_bytes(struct kr_frame *frame, const void *bytes, size_t count)
{
    kr_number(frame, count);
    for (size_t i = 0; i < count; i++)
        kr_bits(frame, ((const uint8_t *)bytes)[i], 8);
}

/* How much of a name a frame has room for, in whole characters. */
KR_STATIC size_t kr_length(const char *name)
{
    size_t length = 0;
    while (name && length < KR_MAX_NAME_BYTES && name[length])
        length++;
    while (length && (name[length] & 0xc0) == 0x80)
        length--;
    return length;
}

KR_STATIC void kr_text(struct kr_frame *frame, const char *name)
{
    kr_bytes(frame, name, kr_length(name));
}

KR_STATIC void kr_time(struct kr_frame *frame, uintptr_t time)
{
    kr_number(frame, time & ((1u << KR_CLOCK_BITS) - 1));
}

KR_STATIC void kr_open(struct kr_frame *frame, uint32_t kind)
{
    kr_put(frame, 0xfc);
    frame->pending = kind;
    frame->count = 4;
    frame->crc = 0xffff;
}

KR_STATIC void kr_close(struct kr_frame *frame)
{
    if (frame->count)
        kr_emit(frame);
    for (int shift = 0; shift <= 12; shift += 6)
        kr_put(frame, 0x80 | ((uint32_t)frame->crc >> shift & 63));
    kr_put(frame, 0xfd);
}

/* ---- The probe ---- */

enum { KR_RUNNING = 64 };

static struct kr_probe {
    /* 0 while stopped. Otherwise KR_RUNNING, plus the right shift that scales the clock. */
    uintptr_t state;
    uintptr_t is_closing, announcing_cpu, dropped_calls;
#ifdef KR_X86
    const char *warning; /* Sent after each header. */
#endif
    /* A try-lock for reading the rings, which guards all that follows. */
    uintptr_t is_locked;
    bool is_begun, is_header_due;
    struct kernray_sampling sampling;
    uint32_t clock_hz, headers, records_since_header;
    uintptr_t header_time;
    size_t totals_due, calls_due, next_cpu, regions_described, bytes_taken;
    uint64_t sent[KERNRAY_CPUS][2];
    struct kr_frame frame;
    uint8_t buffer[KR_MAX_FRAME_BYTES];
} kr_probe;

static struct kr_cpu_with_ring {
    struct kr_cpu cpu;
    uintptr_t words[KERNRAY_WORDS];
} __attribute__((aligned(KERNRAY_CPUS > 1 ? 64 : KR_WORD))) kr_cpus[KERNRAY_CPUS];

/* Whether the probe is running. */
KR_INLINE bool kr_now(uintptr_t *time)
{
    uintptr_t state = KR_LOAD(&kr_probe.state, RELAXED);
    if (state)
        *time = (uintptr_t)(kr_clock() >> (state & 63));
    return state != 0;
}

KR_INLINE struct kr_cpu *kr_this_cpu(void)
{
    size_t cpu = kr_cpu_number();
    return cpu < KERNRAY_CPUS ? (struct kr_cpu *)&kr_cpus[cpu] : NULL;
}

void kernray_start(struct kernray_sampling sampling)
{
    uint64_t hz = KERNRAY_CLOCK_HZ();
    uintptr_t shift = 0;
    for (; hz > 1 << 20; hz >>= 1)
        shift++;
    while (!kr_compare_and_swap(&kr_probe.is_locked, 0, 1))
        continue;
    kr_probe.sampling = sampling;
    kr_probe.clock_hz = (uint32_t)hz;
    kr_probe.frame.bytes = kr_probe.buffer;
    kr_probe.is_begun = kr_probe.is_header_due = true;
    KR_STORE(&kr_probe.is_locked, 0, RELEASE);
    KR_STORE(&kr_probe.state, KR_RUNNING + shift, RELAXED);
}

void kernray_stop(void)
{
    KR_STORE(&kr_probe.state, 0, RELAXED);
    KR_STORE(&kr_probe.is_closing, 1, RELAXED);
}

/* ---- Samples. A body is the time, task, space and address, and then callers or a copy. ---- */

enum { KR_USER = 4, KR_IDLE = 8, KR_INTERRUPTS_OFF = 16, KR_END_SHIFT = 8, KR_FIXED = 4 };

/* How far below the frame pointer the saved one lies. The return address follows it. */
#ifdef __riscv
#define KR_RECORD_BELOW (2 * KR_WORD)
#else
#define KR_RECORD_BELOW 0
#endif

KR_INLINE size_t kr_walk(uintptr_t frame_pointer, uintptr_t link, uintptr_t start, uintptr_t end,
                         uintptr_t *callers, size_t most, uintptr_t *why)
{
    uintptr_t record = frame_pointer - KR_RECORD_BELOW, floor = start ? start - 1 : 0;
    uintptr_t highest = end - KR_MIN(end, 2 * KR_WORD);
    size_t count = 0;
    for (; count < most && record > floor && record <= highest && record % KR_WORD == 0; count++) {
        const volatile uintptr_t *saved = (const volatile uintptr_t *)record;
        uintptr_t above = saved[0], address = saved[1];
#ifdef __riscv
        /* GCC's leaves save only the frame pointer, and where the return address belongs. */
        if (count == 0 && address > record && address <= end) {
            if (!link)
                break;
            above = address;
            address = link;
        }
#else
        (void)link;
#endif
        floor = record;
        record = above - KR_RECORD_BELOW;
        callers[count] = address;
    }
    *why = record + KR_RECORD_BELOW == 0 ? KR_COMPLETE
           : record > highest            ? KR_UNREADABLE
           : count == most               ? KR_TOO_DEEP
                                         : KR_BAD_FRAME;
    return count;
}

/* Some kernels end a stack with a return address of zero. */
KR_STATIC size_t kr_until_zero(const uintptr_t *callers, size_t most)
{
    size_t count = 0;
    while (count < most && callers[count])
        count++;
    return count;
}

/* A return address with its Thumb bit or its pointer-authentication bits stripped. */
KR_INLINE uintptr_t kr_plain(uintptr_t address)
{
#if defined(__arm__)
    address &= ~(uintptr_t)1;
#elif defined(__aarch64__)
    __asm__("mov x30, %0; hint #7; mov %0, x30" : "+r"(address) : : "x30");
#endif
    return address;
}

size_t kernray_callers(uintptr_t frame_pointer, uintptr_t stack_start, uintptr_t stack_end,
                       uintptr_t *callers, size_t most)
{
    uintptr_t why;
    size_t count = kr_until_zero(callers, kr_walk(frame_pointer, 0, stack_start, stack_end, callers, most, &why));
    for (size_t i = 0; i < count; i++)
        callers[i] = kr_plain(callers[i]);
    return count;
}

void kernray_record(const struct kernray_sample *sample)
{
    uintptr_t time, start = sample->stack_start, end = sample->stack_end, why = KR_NOT_WALKED;
    struct kr_cpu *cpu;
    struct kr_reservation reservation;
    if (!kr_now(&time) || !(cpu = kr_this_cpu()))
        return;
    size_t words = start || end ? KR_MIN(KERNRAY_DEPTH, KERNRAY_WORDS / 4) : 0;
    if (sample->copy) {
        size_t bytes = start % KR_WORD || end < start ? 0 : KR_MIN(end - start, 512);
        words = 3 + KR_MIN(bytes / KR_WORD, KERNRAY_WORDS / 4);
    }
    if (!kr_reserve_or_drop(cpu, KERNRAY_WORDS, KR_SAMPLES, KR_FIXED + words, &reservation))
        return;
    uintptr_t *rest = reservation.body + KR_FIXED;
    reservation.body[0] = time;
    reservation.body[1] = kr_task();
    reservation.body[2] = kr_space();
    reservation.body[3] = sample->address;
    if (sample->copy) {
        rest[0] = start;
        rest[1] = sample->frame_pointer;
        rest[2] = sample->link;
        for (size_t i = 3; i < words; i++)
            rest[i] = ((const volatile uintptr_t *)start)[i - 3];
        why = KR_COPIED;
    } else if (start || end) {
        words = kr_walk(sample->frame_pointer, sample->link, start, end, rest, words, &why);
    }
    int flags = sample->user * KR_USER | sample->idle * KR_IDLE | sample->interrupts_off * KR_INTERRUPTS_OFF;
    kr_commit(cpu, &reservation, KR_TAG_SAMPLE | (uintptr_t)flags | why << KR_END_SHIFT, KR_FIXED + words);
}

KR_STATIC size_t kr_caller_count(const struct kr_record *sample)
{
    bool is_copy = sample->tag >> KR_END_SHIFT == KR_COPIED;
    return is_copy ? 0 : kr_until_zero(sample->body + KR_FIXED, sample->size - KR_FIXED);
}

KR_STATIC void kr_encode_sample(struct kr_frame *frame, const struct kr_record *sample, size_t cpu,
                                uint64_t sequence)
{
    static const uint8_t registers[] = {KR_REGISTERS};
    const uintptr_t *body = sample->body, *rest = body + KR_FIXED;
    uintptr_t why = sample->tag >> KR_END_SHIFT, differing = 1;
    size_t callers = kr_caller_count(sample), words = sample->size - KR_FIXED;
    uint32_t width = 0;
    for (size_t i = 0; i < callers; i++)
        differing |= kr_plain(rest[i]) ^ body[3];
    for (; differing; differing >>= 1)
        width++;

    kr_open(frame, KR_SAMPLE);
    kr_number(frame, cpu);
    kr_bits(frame, sequence, 10);
    kr_time(frame, body[0]);
    kr_bits(frame, sample->tag & KR_USER ? 2 : 1, 3);
    kr_bits(frame, sample->tag / KR_IDLE, 2); /* And the flag for interrupts. */
    kr_number(frame, body[1]);
    kr_number(frame, body[2]);
    kr_address(frame, body[3]);
    kr_bits(frame, width - 1, 6);
    for (size_t i = 0; i < callers; i++) {
        kr_bits(frame, 1, 1);
        kr_bits(frame, kr_plain(rest[i]), width);
    }
    kr_bits(frame, (why != KR_COPIED && callers < words ? (uintptr_t)KR_COMPLETE : why) << 1, 5);
    if (why == KR_COPIED) {
        kr_number(frame, 0);
        kr_number(frame, sizeof registers);
        for (size_t i = 0; i < sizeof registers; i++) {
            kr_number(frame, registers[i]);
            kr_address(frame, rest[i]);
        }
        kr_address(frame, rest[0]);
        kr_bytes(frame, rest + 3, (words - 3) * KR_WORD);
    }
    kr_close(frame);
}

/* ---- Announcements are rare, so they are encoded at once, and padded with zeros. ---- */

struct kr_announcement {
    uint32_t kind;
    bool has_time;
    uintptr_t time, task, process;
    const char *name;
    const struct kernray_image *image;
};

KR_STATIC size_t kr_encode_announcement(const struct kr_announcement *announcement, void *bytes)
{
    const struct kernray_image *image = announcement->image;
    struct kr_frame frame;
    frame.bytes = (uint8_t *)bytes;
    frame.length = 0;
    kr_open(&frame, announcement->kind);
    if (announcement->kind == KR_LOAD_RECORD)
        kr_number(&frame, (uint64_t)image->kind);
    kr_bits(&frame, announcement->has_time, 1);
    kr_time(&frame, announcement->has_time ? announcement->time : 0);
    if (image) {
        kr_number(&frame, image->space);
        kr_address(&frame, image->start);
    } else {
        kr_number(&frame, announcement->task);
        kr_number(&frame, announcement->process);
    }
    if (announcement->kind == KR_LOAD_RECORD) {
        kr_number(&frame, image->end > image->start ? image->end - image->start : 0);
        kr_bits(&frame, image->has_shift, 1);
        kr_address(&frame, image->has_shift ? (uint64_t)(int64_t)image->shift : 0);
        kr_number(&frame, image->build_id_size != 0);
        kr_bytes(&frame, image->build_id, KR_MIN(image->build_id_size, (size_t)KR_MAX_BUILD_ID_BYTES));
    }
    if (announcement->kind != KR_UNLOAD)
        kr_text(&frame, announcement->name);
    kr_close(&frame);
    return frame.length;
}

KR_STATIC bool kr_enqueue(uint32_t kind, const struct kernray_image *image, uintptr_t task, uintptr_t process,
                       const char *name)
{
    struct kr_announcement announcement = {kind, false, 0, task, process, name, image};
    /* KERNRAY_ANNOUNCE repeats changes that happened earlier. */
    bool is_repeated = KR_LOAD(&kr_probe.announcing_cpu, RELAXED) == kr_cpu_number() + 1;
    announcement.has_time = kr_now(&announcement.time) && (kind == KR_UNLOAD || !is_repeated);
    size_t words = (kr_encode_announcement(&announcement, NULL) + KR_WORD - 1) / KR_WORD;
    struct kr_cpu *cpu = kr_this_cpu();
    struct kr_reservation reservation;
    if (!cpu || !kr_reserve(cpu, KERNRAY_WORDS, words, KERNRAY_WORDS, &reservation))
        return false;
    kr_encode_announcement(&announcement, reservation.body);
    kr_commit(cpu, &reservation, KR_TAG_FRAME, words);
    return true;
}

bool kernray_loaded(const struct kernray_image *image)
{
    return kr_enqueue(KR_LOAD_RECORD, image, 0, 0, image->name);
}

bool kernray_unloaded(const struct kernray_image *image)
{
    return kr_enqueue(KR_UNLOAD, image, 0, 0, NULL);
}

bool kernray_name_task(uintptr_t task, uintptr_t process, const char *name)
{
    return kr_enqueue(KR_TASK, NULL, task, process, name);
}

/* ---- Timed regions ---- */

#if !defined(KERNRAY_METER) && !defined(__arm__)
#define KERNRAY_METER() kr_cycles()
#ifdef __riscv
#define KERNRAY_METER_UNIT KERNRAY_UNIT_CYCLES
#define KERNRAY_METER_BITS __riscv_xlen
#endif

KR_INLINE uint64_t kr_cycles(void)
{
    uintptr_t count, high = 0;
#if defined(KR_X86)
    __asm__ volatile("lfence; rdtsc; lfence" : "=a"(count), "=d"(high) : : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("isb; mrs %0, cntvct_el0; isb" : "=r"(count) : : "memory");
#else
    __asm__ volatile("fence; rdcycle %0; fence" : "=r"(count) : : "memory");
#endif
    return (uint64_t)high << 32 | count;
}
#endif

/* A span's record starts with this, so that a kernel without spans need not link it. */
typedef void kr_span_encoder(struct kr_frame *frame, const uintptr_t *body, size_t cpu, uint64_t sequence);

#ifdef KERNRAY_METER
#ifndef KERNRAY_METER_UNIT
#define KERNRAY_METER_UNIT KERNRAY_UNIT_TICKS
#endif
#ifndef KERNRAY_METER_BITS
#define KERNRAY_METER_BITS 64
#endif

/* A CPU's `nesting` has the open spans in its low bits, and above them all that were opened. */
enum { KR_DEPTH_BITS = 8, KR_SPAN_BODY = 9, KR_SCRATCH_WORDS = 32 };

KR_STATIC kr_span_encoder kr_encode_span;

KR_INLINE void kr_begin(struct kernray_span *span, struct kr_cpu *cpu, const char *name)
{
    span->kr_cpu = cpu;
    if (!cpu)
        return;
    span->kr_name = name;
    span->kr_nesting = kr_add(&cpu->nesting, (1 << KR_DEPTH_BITS) + 1);
    span->kr_start = KERNRAY_METER();
}

KR_INLINE void kr_end(const struct kernray_span *span, size_t n)
{
    struct kr_cpu *cpu = span->kr_cpu;
    struct kr_reservation reservation;
    if (!cpu)
        return;
    uint64_t length = ((uint64_t)(KERNRAY_METER()) - span->kr_start) & UINT64_MAX >> (64 - KERNRAY_METER_BITS);
    uintptr_t nesting = kr_add(&cpu->nesting, UINTPTR_MAX);
    if (!kr_reserve_or_drop(cpu, n, KR_SPANS, KR_SPAN_BODY, &reservation))
        return;
    reservation.body[0] = (uintptr_t)kr_encode_span;
    reservation.body[1] = (uintptr_t)span->kr_name;
    reservation.body[3] = span->kr_time;
    reservation.body[4] = kr_task();
    reservation.body[5] = span->kr_nesting;
    reservation.body[6] = nesting;
    reservation.body[7] = (uintptr_t)length;
    if (KR_WORD < 8)
        reservation.body[8] = (uintptr_t)(length >> 32);
    kr_commit(cpu, &reservation, KR_TAG_SPAN, KR_SPAN_BODY);
}

/* Never inlined, so that they cost the same everywhere, and the same as in the calibration. */
__attribute__((noinline)) void kernray_span_begin(struct kernray_span *span, const char *name)
{
    kr_begin(span, kr_now(&span->kr_time) ? kr_this_cpu() : NULL, name);
}

__attribute__((noinline)) void kernray_span_end(struct kernray_span *span)
{
    kr_end(span, KERNRAY_WORDS);
}

KR_STATIC __attribute__((noinline)) void kr_begin_calibration(struct kernray_span *span, struct kr_cpu *cpu)
{
    span->kr_time = (uintptr_t)kr_clock();
    kr_begin(span, cpu, "");
}

KR_STATIC __attribute__((noinline)) void kr_end_calibration(struct kernray_span *span)
{
    kr_end(span, KR_SCRATCH_WORDS);
}

KR_INLINE uint64_t kr_span_length(const uintptr_t *body)
{
    return (uint64_t)body[8] << 32 | body[7];
}

/* The minimum of many real spans, in a ring of their own, never overestimates the overhead. */
KR_STATIC uint64_t kr_shortest_span(bool has_inner)
{
    static struct {
        struct kr_cpu cpu;
        uintptr_t words[KR_SCRATCH_WORDS];
    } scratch;
    struct kr_cpu *cpu = (struct kr_cpu *)&scratch;
    uint64_t least = UINT64_MAX, last = UINT64_MAX;
    for (int round = 0; round < 64; round++, least = KR_MIN(least, last)) {
        struct kernray_span outer, inner;
        struct kr_record record;
        if (has_inner) {
            kr_begin_calibration(&outer, cpu);
            kr_begin_calibration(&inner, cpu);
            kr_end_calibration(&inner);
            kr_end_calibration(&outer);
        } else {
            kr_begin_calibration(&outer, cpu);
            kr_end_calibration(&outer);
        }
        for (; kr_front(cpu, KR_SCRATCH_WORDS, &record); kr_pop(cpu, KR_SCRATCH_WORDS))
            last = kr_span_length(record.body);
    }
    return least;
}

KR_STATIC void kr_describe_region(struct kr_frame *frame, uint32_t id, const char *name)
{
    static uint32_t described[32];
    static uint64_t empty, nested;
    static bool is_calibrated;
    for (size_t i = 0; i < KR_MIN(kr_probe.regions_described, KR_COUNT(described)); i++)
        if (described[i] == id)
            return;
    described[kr_probe.regions_described++ % KR_COUNT(described)] = id;
    if (!is_calibrated) {
        empty = kr_shortest_span(false);
        nested = kr_shortest_span(true);
        is_calibrated = true;
    }
    kr_open(frame, KR_REGION);
    kr_number(frame, id);
    kr_number(frame, KERNRAY_METER_UNIT);
    kr_number(frame, KERNRAY_METER_HZ());
    kr_number(frame, empty);
    kr_number(frame, nested - KR_MIN(nested, empty));
    kr_text(frame, name);
    kr_close(frame);
}

KR_STATIC void kr_encode_span(struct kr_frame *frame, const uintptr_t *body, size_t cpu, uint64_t sequence)
{
    const char *name = (const char *)body[1];
    uint32_t id = 0x811c9dc5; /* FNV-1a. */
    for (size_t i = 0, length = kr_length(name); i < length; i++)
        id = (id ^ (uint8_t)name[i]) * 16777619;
    kr_describe_region(frame, id, name);
    uintptr_t opened = (body[6] >> KR_DEPTH_BITS) - (body[5] >> KR_DEPTH_BITS);
    kr_open(frame, KR_SPAN_RECORD);
    kr_number(frame, cpu);
    kr_bits(frame, sequence, 10);
    kr_time(frame, body[3]);
    kr_number(frame, body[4]);
    kr_number(frame, id);
    kr_number(frame, kr_span_length(body));
    kr_number(frame, body[5] % (1 << KR_DEPTH_BITS));
    kr_number(frame, (uint32_t)((opened - 1) & UINTPTR_MAX >> KR_DEPTH_BITS));
    kr_close(frame);
}
#endif

/* ---- Call counts. Lock-free open addressing: each key is set once, by compare-and-swap. ---- */

#if KERNRAY_CALLS
/* `caller` is complemented, so that 0 can mean "free" though a caller may be unknown. */
static struct kr_slot {
    uintptr_t function, caller, count;
} kr_slots[KERNRAY_CALLS];

KR_INLINE bool kr_try_key(uintptr_t *word, uintptr_t key)
{
    uintptr_t held = KR_LOAD(word, RELAXED);
    return held ? held == key : kr_compare_and_swap(word, 0, key) || KR_LOAD(word, RELAXED) == key;
}

void kernray_count_call(uintptr_t function, uintptr_t caller)
{
    if (!KR_LOAD(&kr_probe.state, RELAXED) || !function || !~caller)
        return;
    uint32_t hash = ((uint32_t)function ^ (uint32_t)caller << 16 ^ (uint32_t)caller >> 16) * 0x9e3779b1;
    size_t start = (size_t)((uint64_t)hash * KERNRAY_CALLS >> 32);
    for (size_t i = start; i < start + 16; i++) {
        struct kr_slot *slot = &kr_slots[i % KERNRAY_CALLS];
        if (kr_try_key(&slot->function, function) && kr_try_key(&slot->caller, ~caller)) {
            kr_add(&slot->count, 1);
            return;
        }
    }
    kr_add(&kr_probe.dropped_calls, 1);
}

KR_STATIC void kr_encode_calls(struct kr_frame *frame, struct kr_slot *slot)
{
    uintptr_t count = KR_LOAD(&slot->count, RELAXED);
    uintptr_t function = KR_LOAD(&slot->function, RELAXED), caller = KR_LOAD(&slot->caller, RELAXED);
    if (!count || !function || !caller)
        return;
    kr_open(frame, KR_CALL);
    kr_number(frame, 0);
    kr_number(frame, 0);
    kr_address(frame, kr_plain(function));
    kr_address(frame, kr_plain(~caller));
    kr_number(frame, count);
    kr_close(frame);
}

KR_PLAIN void __cyg_profile_func_enter(void *function, void *caller);
KR_PLAIN void __cyg_profile_func_exit(void *function, void *caller);

void __cyg_profile_func_enter(void *function, void *caller)
{
    kernray_count_call((uintptr_t)function, (uintptr_t)caller);
}

void __cyg_profile_func_exit(void *function, void *caller)
{
    (void)function, (void)caller;
}

/* The hooks of -pg are called while the function's own arguments are still in registers. */
#ifdef KR_X86
#ifdef __i386__
#define KR_HOOK_CALL regparm(2)
#define KR_HOOK_BODY(caller) \
    "push %eax; push %ecx; push %edx; push %ebx; mov %esp, %ebx; and $-16, %esp\n" \
    "mov 16(%ebx), %eax; mov " caller ", %edx; call kr_hook\n" \
    "mov %ebx, %esp; pop %ebx; pop %edx; pop %ecx; pop %eax; ret\n"
#define KR_HOOKS KR_HOOK("mcount", "4(%ebp)") KR_HOOK("__fentry__", "20(%ebx)")
#else
#define KR_HOOK_CALL sysv_abi
#define KR_HOOK_BODY(caller) \
    ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, rbx\n push %\\r\n .endr\n" \
    "mov %rsp, %rbx; and $-16, %rsp; mov 72(%rbx), %rdi; mov " caller ", %rsi; call kr_hook\n" \
    "mov %rbx, %rsp\n .irp r, rbx, r10, r9, r8, rdi, rsi, rdx, rcx, rax\n pop %\\r\n .endr\n ret\n"
#define KR_HOOKS KR_HOOK("mcount", "8(%rbp)") KR_HOOK("__fentry__", "80(%rbx)")
#endif
#define KR_HOOK(name, caller) \
    ".globl " name "; .type " name ", @function\n" name ": " KR_HOOK_BODY(caller) ".size " name ", . - " name "\n"

KR_PLAIN __attribute__((used, visibility("hidden"), KR_HOOK_CALL)) void kr_hook(uintptr_t, uintptr_t);
__attribute__((KR_HOOK_CALL)) void kr_hook(uintptr_t function, uintptr_t caller)
{
    kernray_count_call(function, caller);
}

__asm__(".pushsection .text\n" KR_HOOKS ".popsection");
#endif
#endif

/* ---- Draining ---- */

KR_STATIC void kr_encode_header(struct kr_probe *probe)
{
    static const char events[][14] = {"", "cycles", "instructions", "cache-misses", "branch-misses", "raw"};
    struct kr_frame *frame = &probe->frame;
    size_t id_size = (size_t)(KERNRAY_BUILD_ID_SIZE);
    kr_open(frame, KR_HEADER);
    kr_bits(frame, 0x5941524b, 32);
    kr_number(frame, 1);
    kr_number(frame, KR_MACHINE);
    kr_number(frame, KR_WORD * 8);
    kr_bits(frame, __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__, 1);
    kr_number(frame, 0);
    kr_number(frame, probe->headers);
    kr_bytes(frame, KERNRAY_BUILD_ID, KR_MIN(id_size, (size_t)KR_MAX_BUILD_ID_BYTES));
    kr_number(frame, probe->clock_hz);
    kr_number(frame, probe->clock_hz ? KR_CLOCK_BITS : 0);
    kr_number(frame, probe->sampling.kr_method);
    kr_number(frame, probe->sampling.kr_unit);
    kr_number(frame, probe->sampling.kr_weight);
    kr_bits(frame, probe->sampling.kr_maskable ? 2 : 0, 2);
    kr_text(frame, events[probe->sampling.kr_event]);
    kr_close(frame);
#ifdef KR_X86
    const char *warning = KR_LOAD(&probe->warning, RELAXED);
    if (warning) {
        kr_open(frame, KR_NOTE);
        kr_number(frame, 1);
        kr_text(frame, warning);
        kr_close(frame);
    }
#endif

    probe->headers += probe->headers != UINT32_MAX;
    if (!kr_now(&probe->header_time))
        probe->header_time = 0;
    probe->is_header_due = false;
    probe->records_since_header = 0;
    probe->regions_described = 0;
    probe->totals_due = 2 * KERNRAY_CPUS + 1;
    if (!probe->calls_due)
        probe->calls_due = KERNRAY_CALLS;

    KR_STORE(&probe->announcing_cpu, kr_cpu_number() + 1, RELAXED);
    KERNRAY_ANNOUNCE();
    KR_STORE(&probe->announcing_cpu, 0, RELAXED);
}

/* A loss record: each CPU has one for samples and one for spans, and the calls have one. */
KR_STATIC void kr_encode_total(struct kr_probe *probe, size_t cpu, size_t what)
{
    bool is_calls = cpu == KERNRAY_CPUS;
    uint64_t sent = is_calls ? 0 : probe->sent[cpu][what];
    uintptr_t dropped = KR_LOAD(is_calls ? &probe->dropped_calls : &kr_cpus[cpu].cpu.dropped[what], RELAXED);
    if (!sent && !dropped)
        return;
    kr_open(&probe->frame, KR_LOSS);
    kr_number(&probe->frame, is_calls ? 0 : cpu);
    kr_number(&probe->frame, is_calls ? (size_t)KR_CALLS : what);
    kr_number(&probe->frame, sent);
    kr_number(&probe->frame, dropped);
    kr_close(&probe->frame);
}

/* Encodes one record, taking the CPUs round-robin. */
KR_STATIC bool kr_encode_record(struct kr_probe *probe)
{
    for (size_t tries = 0; tries < KERNRAY_CPUS; tries++) {
        size_t number = probe->next_cpu;
        struct kr_cpu *cpu = (struct kr_cpu *)&kr_cpus[number];
        struct kr_record record;
        probe->next_cpu = number + 1 < KERNRAY_CPUS ? number + 1 : 0;
        if (!kr_front(cpu, KERNRAY_WORDS, &record))
            continue;
        const uint8_t *bytes = (const uint8_t *)record.body;
        if ((record.tag & KR_TAG_KIND) == KR_TAG_SAMPLE)
            kr_encode_sample(&probe->frame, &record, number, probe->sent[number][KR_SAMPLES]++);
        else if (record.tag == KR_TAG_SPAN)
            ((kr_span_encoder *)*record.body)(&probe->frame, record.body, number, probe->sent[number][KR_SPANS]++);
        else
            for (size_t i = 0; i < record.size * KR_WORD && bytes[i]; i++)
                kr_put(&probe->frame, bytes[i]);
        kr_pop(cpu, KERNRAY_WORDS);
        return true;
    }
    return false;
}

/* Encodes the pending item of highest priority, perhaps as no bytes. Returns false if there is none. */
KR_STATIC bool kr_encode_next(struct kr_probe *probe)
{
    if (probe->is_header_due) {
        kr_encode_header(probe);
    } else if (probe->totals_due) {
        probe->totals_due--;
        kr_encode_total(probe, probe->totals_due / 2, probe->totals_due % 2);
    } else if (kr_encode_record(probe)) {
        probe->records_since_header += probe->records_since_header != UINT32_MAX;
    } else if (KR_LOAD(&probe->is_closing, RELAXED)) {
        KR_STORE(&probe->is_closing, 0, RELAXED);
        probe->totals_due = 2 * KERNRAY_CPUS + 1;
        probe->calls_due = KERNRAY_CALLS;
#if KERNRAY_CALLS
    } else if (probe->calls_due) {
        kr_encode_calls(&probe->frame, &kr_slots[--probe->calls_due]);
#endif
    } else {
        return false;
    }
    return true;
}

KR_STATIC bool kr_is_time_for_header(const struct kr_probe *probe)
{
    uintptr_t time;
    if (!kr_now(&time))
        return false;
    if (!probe->clock_hz)
        return probe->records_since_header >= 1024;
    /* No two headers in a row, or they could saturate a slow line. */
    bool has_sent_more = probe->records_since_header || (KERNRAY_CALLS != 0 && !probe->calls_due);
    return has_sent_more && time - probe->header_time >= probe->clock_hz;
}

KR_STATIC bool kr_empty_buffer(struct kr_probe *probe, kernray_sink *sink, void *context)
{
    for (size_t rest; (rest = probe->frame.length - probe->bytes_taken) != 0;) {
        size_t count = sink(context, probe->buffer + probe->bytes_taken, rest);
        if (!count)
            return false;
        probe->bytes_taken += KR_MIN(count, rest);
    }
    probe->frame.length = probe->bytes_taken = 0;
    return true;
}

bool kernray_drain(kernray_sink *sink, void *context)
{
    struct kr_probe *probe = &kr_probe;
    bool is_empty = false;
    if (!kr_compare_and_swap(&probe->is_locked, 0, 1))
        return false;
    probe->is_header_due |= kr_is_time_for_header(probe);
    /* Bounded, in case records arrive as fast as they leave. */
    size_t frames_left = KERNRAY_CPUS * KERNRAY_WORDS + KERNRAY_CALLS;
    while (!is_empty && kr_empty_buffer(probe, sink, context) && frames_left--)
        is_empty = !probe->is_begun || !kr_encode_next(probe);
    KR_STORE(&probe->is_locked, 0, RELEASE);
    return is_empty;
}

size_t kernray_pl011(void *address, const uint8_t *bytes, size_t count)
{
    enum { FLAGS = 6, IS_FULL = 1 << 5 };
    volatile uint32_t *uart = (volatile uint32_t *)address;
    if (!count || uart[FLAGS] & IS_FULL)
        return 0;
    *uart = *bytes;
    return 1;
}

enum { KR_LINE_STATUS = 5, KR_HAS_ROOM = 1 << 5, KR_FIFO_BYTES = 16 };

size_t kernray_uart16550_mmio(void *context, const uint8_t *bytes, size_t count)
{
    const struct kernray_uart *uart = (const struct kernray_uart *)context;
    volatile uint8_t *narrow = (volatile uint8_t *)uart->address;
    volatile uint32_t *wide = (volatile uint32_t *)uart->address;
    if (!((uart->wide ? wide[KR_LINE_STATUS] : narrow[KR_LINE_STATUS]) & KR_HAS_ROOM))
        return 0;
    count = KR_MIN(count, uart->fifo ? (size_t)KR_FIFO_BYTES : 1);
    for (size_t i = 0; i < count; i++)
        if (uart->wide)
            *wide = bytes[i];
        else
            *narrow = bytes[i];
    return count;
}

/* ---- Names ---- */

KR_STATIC uint64_t kr_little_endian(const uint8_t *bytes, size_t count)
{
    uint64_t value = 0;
    while (count--)
        value = value << 8 | bytes[count];
    return value;
}

KR_STATIC bool kr_leb128(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    uint64_t scale = 1;
    for (*value = 0; scale && *at < end; scale <<= 7) {
        *value |= (**at & 0x7fu) * scale;
        if (*(*at)++ < 0x80)
            return true;
    }
    return false;
}

const char *kernray_function_at(const struct kernray_symtab *symtab, uintptr_t address, uintptr_t *offset)
{
    enum { HEADER = 12, ENTRY = 12, BLOCK = 16 };
    const uint8_t *table = (const uint8_t *)symtab->start, *limit = (const uint8_t *)symtab->end;
    size_t size = (uintptr_t)limit - (uintptr_t)table;
    if (size < HEADER || kr_little_endian(table, 8) != 0x14d59534bULL) /* KSYM, version 1. */
        return NULL;
    size_t functions = (size_t)kr_little_endian(table + 8, 4);
    size_t low = 0, high = functions / BLOCK + (functions % BLOCK != 0);
    if (high * ENTRY > size - HEADER)
        return NULL;
    uint64_t wanted = address - (uintptr_t)symtab->shift;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (kr_little_endian(table + HEADER + middle * ENTRY, 8) <= wanted)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low--)
        return NULL;
    const uint8_t *entry = table + HEADER + low * ENTRY;
    const uint8_t *at = table + KR_MIN((size_t)kr_little_endian(entry + 8, 4), size);
    uint64_t start = kr_little_endian(entry, 8), gap, length;
    for (size_t left = KR_MIN(functions - low * BLOCK, (size_t)BLOCK); left; left--, start += length) {
        if (!kr_leb128(&at, limit, &gap) || !kr_leb128(&at, limit, &length))
            break;
        const char *name = (const char *)at;
        while (at < limit && *at)
            at++;
        start += gap;
        if (at++ == limit || wanted < start)
            break;
        if (wanted - start < length) {
            if (offset)
                *offset = (uintptr_t)(wanted - start);
            return name;
        }
    }
    return NULL;
}

const char *kernray_caller_at(const struct kernray_symtab *symtab, uintptr_t return_address, uintptr_t *offset)
{
    const char *name = kernray_function_at(symtab, return_address - 1, offset);
    if (name && offset)
        ++*offset;
    return name;
}

/* The rows are a hash table. `latest` is the last sample in `total`, so that recursion counts once. */
KR_STATIC struct kernray_profile_row *kr_count(struct kernray_profile *profile, uintptr_t start)
{
    for (size_t i = 0; i < profile->row_count; i++) {
        struct kernray_profile_row *row = &profile->rows[(start / 4 + i) % profile->row_count];
        if (row->kr_total && row->kr_start != start)
            continue;
        row->kr_start = start;
        row->kr_total += row->kr_latest != profile->kr_samples;
        row->kr_latest = profile->kr_samples;
        return row;
    }
    return NULL;
}

KR_STATIC void kr_tally_sample(struct kernray_profile *profile, const struct kr_record *sample)
{
    uintptr_t address = sample->body[3], offset;
    struct kernray_profile_row *row;
    if (profile->kr_samples == UINT32_MAX)
        return;
    profile->kr_samples++;
    if (!kernray_function_at(profile->symtab, address, &offset))
        profile->kr_unknown++;
    else if ((row = kr_count(profile, address - offset)) != NULL)
        row->kr_self++;
    else
        profile->kr_unlisted++;
    for (size_t i = 0, callers = kr_caller_count(sample); i < callers; i++) {
        address = kr_plain(sample->body[KR_FIXED + i]);
        if (kernray_caller_at(profile->symtab, address, &offset))
            kr_count(profile, address - offset);
    }
}

void kernray_tally(struct kernray_profile *profile)
{
    if (!kr_compare_and_swap(&kr_probe.is_locked, 0, 1))
        return;
    profile->kr_dropped = 0;
    for (size_t number = 0; number < KERNRAY_CPUS; number++) {
        struct kr_cpu *cpu = (struct kr_cpu *)&kr_cpus[number];
        struct kr_record record;
        for (size_t i = 0; i < KERNRAY_WORDS && kr_front(cpu, KERNRAY_WORDS, &record); i++) {
            if ((record.tag & KR_TAG_KIND) == KR_TAG_SAMPLE)
                kr_tally_sample(profile, &record);
            kr_pop(cpu, KERNRAY_WORDS);
        }
        profile->kr_dropped += KR_LOAD(&cpu->dropped[KR_SAMPLES], RELAXED);
    }
    KR_STORE(&kr_probe.is_locked, 0, RELEASE);
}

KR_STATIC void kr_print(void (*put)(char), const char *text)
{
    while (text && *text)
        put(*text++);
}

KR_STATIC void kr_print_number(void (*put)(char), uintptr_t value, int width, const char *then)
{
    char digits[20];
    int count = 0;
    do
        digits[count++] = (char)('0' + value % 10);
    while ((value /= 10) != 0);
    while (width-- > count)
        put(' ');
    while (count)
        put(digits[--count]);
    kr_print(put, then);
}

/* Divides by repeated subtraction, since a 64-bit division would need libgcc. */
KR_STATIC void kr_print_share(void (*put)(char), uint32_t count, uint32_t samples)
{
    uint32_t tenths = 0;
    for (uint64_t rest = (uint64_t)count * 1000 + samples / 2; rest >= samples; rest -= samples)
        tenths++;
    kr_print_number(put, tenths / 10, 4, ".");
    kr_print_number(put, tenths % 10, 0, "%");
}

KR_STATIC void kr_print_line(void (*put)(char), uint32_t samples, uint32_t leaf, uint32_t total, const char *name)
{
    if (!total)
        return;
    kr_print_share(put, leaf, samples);
    kr_print_share(put, total, samples);
    kr_print_number(put, leaf, 9, "  ");
    kr_print(put, name);
    put('\n');
}

KR_STATIC bool kr_ranks_before(const struct kernray_profile_row *a, const struct kernray_profile_row *b)
{
    return a->kr_self != b->kr_self       ? a->kr_self > b->kr_self
           : a->kr_total != b->kr_total ? a->kr_total > b->kr_total
                                        : a->kr_start < b->kr_start;
}

void kernray_print_profile(const struct kernray_profile *profile, void (*put)(char))
{
    uint32_t samples = profile->kr_samples;
    kr_print_number(put, samples, 0, " samples, ");
    kr_print_number(put, profile->kr_dropped, 0, " dropped\n   Self  Total  Samples  Function\n");
    /* Selection sort, which needs no memory: each line is the best that ranks after the last. */
    for (const struct kernray_profile_row *last = NULL, *next = NULL;; last = next, next = NULL) {
        for (size_t i = 0; i < profile->row_count; i++) {
            const struct kernray_profile_row *row = &profile->rows[i];
            if (row->kr_total && (!last || kr_ranks_before(last, row)) && (!next || kr_ranks_before(row, next)))
                next = row;
        }
        if (!next)
            break;
        const char *name = kernray_function_at(profile->symtab, next->kr_start, NULL);
        kr_print_line(put, samples, next->kr_self, next->kr_total, name);
    }
    kr_print_line(put, samples, profile->kr_unknown, profile->kr_unknown, "[unknown]");
    kr_print_line(put, samples, profile->kr_unlisted, profile->kr_unlisted, "[no room for more functions]");
}

/* ---- Periods ---- */

/* The handler itself takes hundreds of cycles, which count towards the next period. Some Intel
 * cores mishandle an overflow after fewer events. */
enum { KR_MIN_CYCLES = 2000, KR_MIN_EVENTS = 32 };

#if defined(KR_X86) || defined(KR_SBI)
KR_INLINE uint32_t kr_period(const struct kernray_counter *counter)
{
    return KR_MIN(counter->period, 0x7fffffffu);
}

KR_INLINE bool kr_would_livelock(const struct kernray_counter *counter)
{
    uint32_t min = counter->event <= KERNRAY_EVENT_INSTRUCTIONS ? KR_MIN_CYCLES : KR_MIN_EVENTS;
    return counter->period && counter->period < min;
}

struct kernray_sampling kernray_counter_sampling(const struct kernray_counter *counter)
{
    int unit = counter->event == KERNRAY_EVENT_CYCLES         ? KERNRAY_UNIT_CYCLES
               : counter->event == KERNRAY_EVENT_INSTRUCTIONS ? KERNRAY_UNIT_INSTRUCTIONS
                                                              : KERNRAY_UNIT_EVENTS;
    struct kernray_sampling sampling = kr_sampling(KR_COUNTER, unit, kr_period(counter), false);
    sampling.kr_event = (uint8_t)(KR_MIN(counter->event, KERNRAY_EVENT_RAW) + 1);
    return sampling;
}
#endif

#ifdef KR_X86
/* ---- The PC's ports ---- */

KR_INLINE uint8_t kr_in(uintptr_t port)
{
    uint8_t value;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "d"((uint16_t)port));
    return value;
}

KR_INLINE void kr_out(uintptr_t port, uint32_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"((uint8_t)value), "d"((uint16_t)port));
}

KR_STATIC size_t kr_send(uintptr_t port, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        kr_out(port, bytes[i]);
    return count;
}

size_t kernray_uart16550_fifo(void *port, const uint8_t *bytes, size_t count)
{
    bool has_room = kr_in((uintptr_t)port + KR_LINE_STATUS) & KR_HAS_ROOM;
    return has_room ? kr_send((uintptr_t)port, bytes, KR_MIN(count, (size_t)KR_FIFO_BYTES)) : 0;
}

size_t kernray_uart16550(void *port, const uint8_t *bytes, size_t count)
{
    return kernray_uart16550_fifo(port, bytes, KR_MIN(count, 1));
}

size_t kernray_debugcon(void *unused, const uint8_t *bytes, size_t count)
{
    (void)unused;
    return kr_send(0xe9, bytes, count);
}

/* ---- The processor, and its local APIC. An `apic` is its address, or 0 in x2APIC mode. ---- */

/* Tests put a model of the processor in the place of these four. */
#ifndef KR_MODEL
KR_INLINE void kr_cpuid(uint32_t leaf, uint32_t out[4])
{
    __asm__ volatile("cpuid" : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3]) : "a"(leaf), "c"(0));
}

KR_INLINE uint64_t kr_read_msr(uint32_t number)
{
    uint32_t low, high;
    __asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(number) : "memory");
    return (uint64_t)high << 32 | low;
}

KR_INLINE void kr_write_msr(uint32_t number, uint64_t value)
{
    __asm__ volatile("wrmsr" : : "c"(number), "a"((uint32_t)value), "d"((uint32_t)(value >> 32)) : "memory");
}

KR_INLINE void kr_write_memory(uintptr_t address, uint32_t value)
{
    *(volatile uint32_t *)address = value;
}
#endif

KR_STATIC uint32_t kr_leaf(uint32_t leaf, int index)
{
    uint32_t out[4];
    kr_cpuid(leaf, out);
    return out[index];
}

/* In an interrupt command, a local vector table entry or an I/O APIC redirection entry. */
enum { KR_AS_NMI = 4 << 8, KR_MASKED = 1 << 16 };

KR_STATIC uintptr_t kr_local_apic(uintptr_t address)
{
    enum { APIC_BASE = 0x1b, IS_X2APIC = 1 << 10 };
    return kr_read_msr(APIC_BASE) & IS_X2APIC ? 0 : address;
}

KR_STATIC uint32_t kr_apic_id(uintptr_t apic)
{
    return apic ? *(volatile uint32_t *)(apic + 0x20) >> 24 : (uint32_t)kr_read_msr(0x802);
}

KR_STATIC void kr_send_nmi(uintptr_t apic, uint32_t id)
{
    enum { SEND_PENDING = 1 << 12, ASSERT = 1 << 14, NMI = (int)KR_AS_NMI | ASSERT };
    if (!apic) {
        kr_write_msr(0x830, (uint64_t)id << 32 | NMI);
        return;
    }
    volatile uint32_t *command = (volatile uint32_t *)(apic + 0x300), *destination = command + 4;
    /* This may have interrupted the kernel between the two writes of an IPI of its own. */
    uint32_t saved = *destination;
    while (*command & SEND_PENDING)
        continue;
    *destination = id << 24;
    *command = NMI;
    while (*command & SEND_PENDING)
        continue;
    *destination = saved;
}

/* ---- The PIT, which a PC has at pin 2 of the I/O APIC ---- */

enum { KR_PIT_COUNT = 0x40, KR_PIT_MODE = 0x43, KR_TIMER_ENTRY = 0x10 + 2 * 2, KR_BROADCAST = 0xff };

static struct {
    uint32_t destination; /* The APIC id that the I/O APIC sends to. */
    uint32_t joined[8];   /* A bitmap of APIC ids. */
    uintptr_t apic;
    bool is_running;
} kr_timer;

KR_STATIC void kr_write_io_apic(uintptr_t io_apic, uint32_t index, uint32_t value)
{
    *(volatile uint32_t *)io_apic = index;
    *(volatile uint32_t *)(io_apic + 0x10) = value;
}

KR_STATIC bool kr_has_any_joined(void)
{
    uint32_t any = 0;
    for (size_t i = 0; i < KR_COUNT(kr_timer.joined); i++)
        any |= KR_LOAD(&kr_timer.joined[i], ACQUIRE);
    return any != 0;
}

KR_STATIC int kr_pit_count(void)
{
    enum { LATCH_COUNT = 0 };
    kr_out(KR_PIT_MODE, LATCH_COUNT);
    int low = kr_in(KR_PIT_COUNT);
    return kr_in(KR_PIT_COUNT) << 8 | low;
}

/* A poll takes about a tick on hardware, but an emulator may fit a hundred into one. */
KR_STATIC bool kr_is_pit_counting(void)
{
    for (int first = kr_pit_count(), polls = 0; polls < 10000; polls++)
        if (kr_pit_count() != first)
            return true;
    return false;
}

struct kernray_sampling kernray_timer_nmi_start(uint32_t hz, uintptr_t io_apic)
{
    /* Much faster than 20 kHz, and the NMI handler would livelock the CPU. */
    enum { PIT_HZ = 1193182, MIN_DIVISOR = 60, PERIODIC = 0x34 };
    static const char dead[] = "the PIT is not counting, so the timer raises no NMI; "
                               "turn off 8254 clock gating in the firmware, or use a performance counter";
    uint32_t divisor = hz < 19 ? 0xffff : PIT_HZ / KR_MIN(hz, (uint32_t)PIT_HZ / MIN_DIVISOR);
    kr_out(KR_PIT_MODE, PERIODIC);
    kr_out(KR_PIT_COUNT, divisor);
    kr_out(KR_PIT_COUNT, divisor >> 8);
    KR_STORE(&kr_probe.warning, kr_is_pit_counting() ? NULL : &dead[0], RELAXED);
    /* Nothing else reaches the other CPUs of a kernel that does not call kernray_timer_nmi_join. */
    bool is_broadcast = KERNRAY_CPUS > 1 && !kr_has_any_joined();
    uint32_t destination = is_broadcast ? (uint32_t)KR_BROADCAST : kr_leaf(1, 1) >> 24;
    KR_STORE(&kr_timer.destination, destination, RELAXED);
    kr_write_io_apic(io_apic, KR_TIMER_ENTRY + 1, destination << 24);
    kr_write_io_apic(io_apic, KR_TIMER_ENTRY, KR_AS_NMI);
    KR_STORE(&kr_timer.is_running, true, RELAXED);
    /* A tick lasts 838.095 ns. */
    return kr_sampling(KR_TIMER_NMI, KR_NANOSECONDS, divisor * 838 + divisor * 95 / 1000, false);
}

bool kernray_timer_nmi_join(uintptr_t apic)
{
    apic = kr_local_apic(apic);
    uint32_t id = kr_apic_id(apic);
    if (id >= KR_BROADCAST)
        return false;
    KR_STORE(&kr_timer.apic, apic, RELAXED);
    __atomic_fetch_or(&kr_timer.joined[id / 32], 1u << id % 32, __ATOMIC_RELEASE);
    return true;
}

void kernray_timer_nmi_relay(void)
{
    uint32_t first = KR_LOAD(&kr_timer.destination, RELAXED);
    if (!KR_LOAD(&kr_timer.is_running, RELAXED) || first == KR_BROADCAST || !kr_has_any_joined())
        return;
    uintptr_t apic = KR_LOAD(&kr_timer.apic, RELAXED);
    if (kr_apic_id(apic) != first)
        return;
    for (uint32_t id = 0; id < KR_BROADCAST; id++)
        if (id != first && KR_LOAD(&kr_timer.joined[id / 32], RELAXED) >> id % 32 & 1)
            kr_send_nmi(apic, id);
}

void kernray_timer_nmi_stop(uintptr_t io_apic)
{
    KR_STORE(&kr_timer.is_running, false, RELAXED);
    kr_write_io_apic(io_apic, KR_TIMER_ENTRY, KR_AS_NMI | KR_MASKED);
}

/* ---- Intel's architectural performance counters, Zhaoxin's variant, and AMD's core counters ---- */

/* The bits of an event-select register, and those that a raw event may set. */
#define KR_USER_AND_KERNEL (3ULL << 16)
#define KR_INTERRUPT (1ULL << 20)
#define KR_ENABLE (1ULL << 22)
#define KR_RAW_BITS 0xff84ffffULL

struct kr_layout {
    uint32_t select, count, stride;
    uint32_t global_enable, clear_overflow; /* Each with a bit for each counter; 0 if absent. */
    uint64_t loadable;                      /* Intel takes 32 bits and extends their sign. */
};

static const struct kr_layout kr_layouts[] = {
    {0x186, 0xc1, 1, 0, 0, 0xffffffff},
    {0x186, 0xc1, 1, 0x38f, 0x390, 0xffffffff},
    {0xc0010000, 0xc0010004, 1, 0, 0, 0xffffffffffff},
    {0xc0010200, 0xc0010201, 2, 0, 0, 0xffffffffffff},
    {0xc0010200, 0xc0010201, 2, 0xc0000301, 0xc0000302, 0xffffffffffff},
    {0x186, 0xc1, 1, 0x38f, 0x390, 0xffffffffffff},
};

/* These three give the processor's index in kr_layouts, and replace a raw code by that of the event. */
KR_STATIC enum kernray_status kr_identify_intel(enum kernray_event event, int *kind, uint64_t *code)
{
    static const uint16_t codes[] = {0x003c, 0x00c0, 0x412e, 0x00c5}, numbers[] = {0, 1, 4, 6};
    uint32_t eax = kr_leaf(0, 0) >= 0xa ? kr_leaf(0xa, 0) : 0;
    uint32_t version = eax & 0xff, counters = eax >> 8 & 0xff, bits = eax >> 16 & 0xff, events = eax >> 24;
    if (!version || counters < 2 || bits < 40)
        return KERNRAY_NO_COUNTERS;
    *kind = version >= 2;
    if (event >= KERNRAY_EVENT_RAW)
        return *code & ~KR_RAW_BITS ? KERNRAY_NO_SUCH_EVENT : KERNRAY_OK;
    *code = codes[event];
    return numbers[event] < events && !(kr_leaf(0xa, 1) >> numbers[event] & 1) ? KERNRAY_OK : KERNRAY_NO_SUCH_EVENT;
}

/* Its registers are Intel's, but counts are loaded at full width, and the event codes are its own. */
KR_STATIC enum kernray_status kr_identify_zhaoxin(enum kernray_event event, int *kind, uint64_t *code)
{
    enum { FAMILY_AND_MODEL = 0xf0ff0, ZXD = 0x107b0, ZXE = 0x307b0 };
    static const uint16_t codes[] = {0x0082, 0x00c0, 0x051a, 0x0709};
    uint32_t model = kr_leaf(1, 0) & FAMILY_AND_MODEL;
    if (model != ZXD && model != ZXE)
        return KERNRAY_NO_COUNTERS;
    if (event < KERNRAY_EVENT_RAW)
        *code = event == KERNRAY_EVENT_BRANCH_MISSES && model == ZXE ? 0x0029 : codes[event];
    enum kernray_status status = kr_identify_intel(KERNRAY_EVENT_RAW, kind, code);
    if (status == KERNRAY_OK && *kind != 1)
        return KERNRAY_NO_COUNTERS;
    *kind = 5;
    return status;
}

KR_STATIC enum kernray_status kr_identify_amd(enum kernray_event event, int *kind, uint64_t *code)
{
    static const uint16_t codes[] = {0x0076, 0x00c0, 0x077e, 0x00c3};
    uint32_t signature = kr_leaf(1, 0), last_leaf = kr_leaf(0x80000000, 0);
    uint32_t family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    if (family < 6)
        return KERNRAY_NO_COUNTERS;
    *kind = last_leaf >= 0x80000022 && kr_leaf(0x80000022, 0) & 1         ? 4
            : last_leaf >= 0x80000001 && kr_leaf(0x80000001, 2) & 1 << 23 ? 3
                                                                          : 2;
    if (event >= KERNRAY_EVENT_RAW)
        return *code & ~(KR_RAW_BITS | 0xfULL << 32) ? KERNRAY_NO_SUCH_EVENT : KERNRAY_OK;
    *code = event == KERNRAY_EVENT_CACHE_MISSES && family >= 0x17 ? 0x0964 : codes[event];
    return KERNRAY_OK;
}

KR_INLINE uint32_t kr_offset(const struct kernray_counter *counter, const struct kr_layout *layout)
{
    return counter->period ? 0 : layout->stride;
}

KR_STATIC void kr_route(const struct kernray_counter *counter, uint32_t entry)
{
    if (counter->period && counter->kr_apic)
        kr_write_memory(counter->kr_apic + 0x340, entry);
    else if (counter->period)
        kr_write_msr(0x834, entry);
}

KR_STATIC void kr_reload(const struct kernray_counter *counter, const struct kr_layout *layout)
{
    kr_write_msr(layout->count + kr_offset(counter, layout), -(uint64_t)kr_period(counter) & layout->loadable);
    if (layout->clear_overflow)
        kr_write_msr(layout->clear_overflow, counter->period ? 1 : 2);
    kr_route(counter, KR_AS_NMI); /* Intel masks the entry each time that it delivers. */
}

enum kernray_status kernray_counter_start(struct kernray_counter *counter, uintptr_t apic)
{
    enum { AMD = 0x68747541, HYGON = 0x6f677948, CENTAUR = 0x746e6543, SHANGHAI = 0x68532020 };
    if (kr_would_livelock(counter))
        return KERNRAY_PERIOD_TOO_SHORT;
    uint32_t vendor = kr_leaf(0, 1);
    uint64_t code = counter->raw;
    int kind = 0;
    enum kernray_status status =
        vendor == AMD || vendor == HYGON          ? kr_identify_amd(counter->event, &kind, &code)
        : vendor == CENTAUR || vendor == SHANGHAI ? kr_identify_zhaoxin(counter->event, &kind, &code)
                                                  : kr_identify_intel(counter->event, &kind, &code);
    if (status != KERNRAY_OK)
        return status;
    const struct kr_layout *layout = &kr_layouts[kind];
    uint32_t offset = kr_offset(counter, layout);
    if (kr_read_msr(layout->select + offset) & KR_ENABLE) {
        if (!counter->take_over)
            return KERNRAY_IN_USE;
        kr_write_msr(layout->select + offset, 0);
    }
    /* A hypervisor without counters ignores writes to their registers. */
    kr_write_msr(layout->count + offset, 0x5a5a);
    if (kr_read_msr(layout->count + offset) != 0x5a5a)
        return KERNRAY_NO_COUNTERS;
    if (counter->period)
        counter->kr_apic = kr_local_apic(apic);
    KR_STORE(&counter->kr_layout, layout, RELEASE);
    kr_reload(counter, layout);
    if (layout->global_enable)
        kr_write_msr(layout->global_enable, kr_read_msr(layout->global_enable) | (counter->period ? 1 : 2));
    code |= KR_USER_AND_KERNEL | (counter->period ? KR_INTERRUPT : 0) | KR_ENABLE;
    kr_write_msr(layout->select + offset, code);
    return KERNRAY_OK;
}

bool kernray_counter_acknowledge(const struct kernray_counter *counter)
{
    const struct kr_layout *layout = KR_LOAD(&counter->kr_layout, ACQUIRE);
    if (!layout || !counter->period)
        return false;
    uint64_t selected = kr_read_msr(layout->select);
    /* The count starts below zero, and every counter has at least 40 bits. */
    if (!(selected & KR_ENABLE) || kr_read_msr(layout->count) >> 39 & 1)
        return false;
    /* KVM latches a new count only when the counter is enabled. */
    kr_write_msr(layout->select, selected & ~KR_ENABLE);
    kr_reload(counter, layout);
    kr_write_msr(layout->select, selected);
    return true;
}

uint64_t kernray_counter_read(const struct kernray_counter *counter)
{
    const struct kr_layout *layout = KR_LOAD(&counter->kr_layout, ACQUIRE);
    __asm__ volatile("lfence" : : : "memory");
    uint64_t count = layout ? kr_read_msr(layout->count + kr_offset(counter, layout)) : 0;
    __asm__ volatile("lfence" : : : "memory");
    return count;
}

void kernray_counter_stop(const struct kernray_counter *counter)
{
    const struct kr_layout *layout = KR_LOAD(&counter->kr_layout, ACQUIRE);
    if (!layout)
        return;
    kr_write_msr(layout->select + kr_offset(counter, layout), 0);
    kr_route(counter, KR_AS_NMI | KR_MASKED);
}
#endif /* KR_X86 */

#ifdef KR_CORTEX_M
/* ---- SysTick ---- */

#define KR_SYSTICK ((volatile uint32_t *)0xe000e010)
enum { KR_SYSTICK_CONTROL, KR_SYSTICK_RELOAD, KR_SYSTICK_COUNT };

struct kernray_sampling kernray_systick_start(uint32_t period)
{
    enum { TICKING = 7 }; /* Enabled, with its exception, on the core's clock. */
    period = period < KR_MIN_CYCLES ? (uint32_t)KR_MIN_CYCLES : KR_MIN(period, (uint32_t)1 << 24);
    KR_SYSTICK[KR_SYSTICK_RELOAD] = period - 1;
    KR_SYSTICK[KR_SYSTICK_COUNT] = 0;
    KR_SYSTICK[KR_SYSTICK_CONTROL] = TICKING;
    struct kernray_sampling sampling = kr_sampling(KR_TIMER, KERNRAY_UNIT_CYCLES, period, true);
    sampling.kr_event = 1; /* "cycles" */
    return sampling;
}

void kernray_systick_stop(void)
{
    KR_SYSTICK[KR_SYSTICK_CONTROL] = 0;
}
#endif

#ifdef KR_SBI
/* ---- The counters of RISC-V's SBI ---- */

enum { KR_COUNT_COUNTERS, KR_DESCRIBE, KR_CONFIGURE, KR_START, KR_STOP };
enum { KR_WITH_VALUE = 1, KR_AND_RELEASE = 1 };
enum { KR_OVERFLOW_INTERRUPT = 1 << 13 }; /* In `sie` and `sip`. */

/* Calls the PMU extension, and returns its value or -1. A 32-bit machine passes `wide` in two
 * registers, which follow `event` if there is one. */
KR_STATIC intptr_t kr_sbi(uintptr_t function, uintptr_t first, uintptr_t mask, uintptr_t flags,
                          uintptr_t event, uint64_t wide)
{
    uintptr_t low = (uintptr_t)wide, high = KR_WORD < 8 ? (uintptr_t)(wide >> 32) : 0;
    register uintptr_t a0 __asm__("a0") = first, a1 __asm__("a1") = mask, a2 __asm__("a2") = flags;
    register uintptr_t a3 __asm__("a3") = event ? event : low, a4 __asm__("a4") = event ? low : high;
    register uintptr_t a5 __asm__("a5") = high, a6 __asm__("a6") = function, a7 __asm__("a7") = 0x504d55;
    __asm__ volatile("ecall" : "+r"(a0), "+r"(a1) : "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a6), "r"(a7) : "memory");
    return a0 ? -1 : (intptr_t)(a1 & UINTPTR_MAX >> 1);
}

/* Without Sscofpmf, the bit in `sie` stays zero. Interrupts are off meanwhile, since an overflow
 * from before may be pending. */
KR_STATIC bool kr_can_interrupt(void)
{
    uintptr_t status, enabled;
    __asm__ volatile("csrrci %0, sstatus, 2; csrrs %1, sie, %2; csrrw %1, sie, %1; csrw sstatus, %0"
                     : "=&r"(status), "=&r"(enabled) : "r"(KR_OVERFLOW_INTERRUPT) : "memory");
    return enabled & KR_OVERFLOW_INTERRUPT;
}

KR_STATIC bool kr_reload(const struct kernray_counter *counter, uintptr_t index)
{
    return kr_sbi(KR_START, index, 1, KR_WITH_VALUE, 0, -(uint64_t)kr_period(counter)) >= 0;
}

enum kernray_status kernray_counter_start(struct kernray_counter *counter)
{
    /* The first three are fixed. KVM hands out 0 and 2 for cycles and instructions regardless. */
    enum { FIRST_PROGRAMMABLE = 3 };
    static const uint32_t events[] = {1, 2, 4, 6, 2 << 16};
    if (kr_would_livelock(counter))
        return KERNRAY_PERIOD_TOO_SHORT;
    intptr_t counters = kr_sbi(KR_COUNT_COUNTERS, 0, 0, 0, 0, 0);
    uintptr_t known = KR_LOAD(&counter->kr_index, ACQUIRE);
    if (counters <= (known ? 0 : FIRST_PROGRAMMABLE) || (counter->period && !kr_can_interrupt()))
        return KERNRAY_NO_COUNTERS;
    uintptr_t first = known ? known - 1 : (uintptr_t)FIRST_PROGRAMMABLE;
    uintptr_t mask = known ? 1 : ((uintptr_t)1 << (KR_MIN(counters, 32) - FIRST_PROGRAMMABLE)) - 1;
    bool is_raw = counter->event >= KERNRAY_EVENT_RAW;
    intptr_t index = kr_sbi(KR_CONFIGURE, first, mask, 0, events[is_raw ? KERNRAY_EVENT_RAW : counter->event],
                            is_raw ? counter->raw : 0);
    if (index < 0)
        return KERNRAY_NO_SUCH_EVENT;
    intptr_t description = kr_sbi(KR_DESCRIBE, (uintptr_t)index, 0, 0, 0, 0);
    if (description < 0)
        return KERNRAY_NO_COUNTERS;
    KR_STORE(&counter->kr_number, (uintptr_t)description % 32, RELAXED);
    KR_STORE(&counter->kr_index, (uintptr_t)index + 1, RELEASE);
    /* A fixed counter that was running already can count, and must go on running. */
    if (kr_reload(counter, (uintptr_t)index))
        KR_STORE(&counter->kr_is_ours, 1, RELAXED);
    else if (counter->period || index >= FIRST_PROGRAMMABLE)
        return KERNRAY_IN_USE;
    if (counter->period)
        __asm__ volatile("csrs sie, %0" : : "r"(KR_OVERFLOW_INTERRUPT) : "memory");
    return KERNRAY_OK;
}

bool kernray_counter_acknowledge(const struct kernray_counter *counter)
{
    uintptr_t index = KR_LOAD(&counter->kr_index, ACQUIRE), pending, overflowed;
    if (!index-- || !counter->period)
        return false;
    __asm__ volatile("csrrc %0, sip, %2; csrr %1, 0xda0"
                     : "=&r"(pending), "=r"(overflowed) : "r"(KR_OVERFLOW_INTERRUPT) : "memory");
    /* That is `scountovf`. It reads as zero under a hypervisor that traps the counters, as KVM does. */
    bool is_hidden = !overflowed && pending & KR_OVERFLOW_INTERRUPT;
    return (is_hidden || overflowed >> KR_LOAD(&counter->kr_number, RELAXED) & 1) &&
           kr_sbi(KR_STOP, index, 1, 0, 0, 0) >= 0 && kr_reload(counter, index);
}

/* A CSR's number is part of the instruction. */
#define KR_READ_1(n) case n: __asm__ volatile("fence; csrr %0, %1; fence" : "=r"(count) : "i"(0xc00 + n) : "memory"); break;
#define KR_READ_4(n) KR_READ_1(n) KR_READ_1(n + 1) KR_READ_1(n + 2) KR_READ_1(n + 3)
#define KR_READ_16(n) KR_READ_4(n) KR_READ_4(n + 4) KR_READ_4(n + 8) KR_READ_4(n + 12)

uint64_t kernray_counter_read(const struct kernray_counter *counter)
{
    uintptr_t count = 0;
    if (KR_LOAD(&counter->kr_index, ACQUIRE))
        switch (KR_LOAD(&counter->kr_number, RELAXED)) { KR_READ_16(0) KR_READ_16(16) }
    return count;
}

void kernray_counter_stop(const struct kernray_counter *counter)
{
    uintptr_t index = KR_LOAD(&counter->kr_index, ACQUIRE);
    if (!index-- || !KR_LOAD(&counter->kr_is_ours, RELAXED))
        return;
    kr_sbi(KR_STOP, index, 1, KR_AND_RELEASE, 0, 0);
    if (counter->period)
        __asm__ volatile("csrc sie, %0; csrc sip, %0" : : "r"(KR_OVERFLOW_INTERRUPT) : "memory");
}
#endif

#ifdef __cplusplus
}
#endif
#endif /* KERNRAY_IMPLEMENTATION */
