/* The released interface of the header. Add to this file; never change what it holds. */
#include "kernray.h"

#define RELEASED(result, name, ...) result (*const released_##name)(__VA_ARGS__) = kernray_##name

RELEASED(struct kernray_sampling, sampling_none, void);
RELEASED(struct kernray_sampling, sampling_interrupts, void);
RELEASED(struct kernray_sampling, sampling_timer, uint32_t);
RELEASED(struct kernray_sampling, sampling_non_maskable, struct kernray_sampling);
RELEASED(void, start, struct kernray_sampling);
RELEASED(void, stop, void);
RELEASED(void, record, const struct kernray_sample *);
RELEASED(bool, drain, size_t (*)(void *, const uint8_t *, size_t), void *);
RELEASED(bool, loaded, const struct kernray_image *);
RELEASED(bool, unloaded, const struct kernray_image *);
RELEASED(bool, name_task, uintptr_t, uintptr_t, const char *);
RELEASED(void, span_begin, struct kernray_span *, const char *);
RELEASED(void, span_end, struct kernray_span *);
RELEASED(void, count_call, uintptr_t, uintptr_t);
RELEASED(const char *, function_at, const struct kernray_symtab *, uintptr_t, uintptr_t *);
RELEASED(const char *, caller_at, const struct kernray_symtab *, uintptr_t, uintptr_t *);
RELEASED(size_t, callers, uintptr_t, uintptr_t, uintptr_t, uintptr_t *, size_t);
RELEASED(void, tally, struct kernray_profile *);
RELEASED(void, print_profile, const struct kernray_profile *, void (*)(char));
RELEASED(size_t, uart16550_mmio, void *, const uint8_t *, size_t);

struct kernray_uart uart = {.address = 1, .wide = true, .fifo = true};
kernray_sink *sink = kernray_pl011;
enum kernray_unit units[] = {KERNRAY_UNIT_INSTRUCTIONS, KERNRAY_UNIT_CYCLES, KERNRAY_UNIT_EVENTS,
                             KERNRAY_UNIT_TICKS};
enum kernray_image_kind kinds[] = {KERNRAY_IMAGE_KERNEL, KERNRAY_IMAGE_MODULE, KERNRAY_IMAGE_PROGRAM};
struct kernray_sample sample = {.address = 1, .frame_pointer = 1, .link = 1, .stack_start = 1,
    .stack_end = 1, .copy = true, .user = true, .idle = true, .interrupts_off = true};
struct kernray_image image = {.kind = KERNRAY_IMAGE_MODULE, .name = "", .start = 1, .end = 1,
    .space = 1, .has_shift = true, .shift = -1, .build_id = "", .build_id_size = 1};
struct kernray_symtab symtab = {.start = "", .end = "", .shift = -1};
struct kernray_profile_row rows[1];
struct kernray_profile profile = {.symtab = &symtab, .rows = rows, .row_count = 1};

void timed(void)
{
    KERNRAY_SPAN("timed");
}

#if defined(__i386__) || defined(__x86_64__)
RELEASED(struct kernray_sampling, timer_nmi_start, uint32_t, uintptr_t);
RELEASED(void, timer_nmi_stop, uintptr_t);
RELEASED(enum kernray_status, counter_start, struct kernray_counter *, uintptr_t);
RELEASED(struct kernray_sampling, counter_sampling, const struct kernray_counter *);
RELEASED(bool, counter_acknowledge, const struct kernray_counter *);
RELEASED(uint64_t, counter_read, const struct kernray_counter *);
RELEASED(void, counter_stop, const struct kernray_counter *);

kernray_sink *ports[] = {kernray_uart16550, kernray_uart16550_fifo, kernray_debugcon};
enum kernray_event events[] = {KERNRAY_EVENT_CYCLES, KERNRAY_EVENT_INSTRUCTIONS,
                               KERNRAY_EVENT_CACHE_MISSES, KERNRAY_EVENT_BRANCH_MISSES};
enum kernray_status statuses[] = {KERNRAY_OK, KERNRAY_NO_COUNTERS, KERNRAY_NO_SUCH_EVENT, KERNRAY_IN_USE};
struct kernray_counter counter = {.event = KERNRAY_EVENT_RAW, .period = 1, .raw = 1};

RELEASED(bool, timer_nmi_join, uintptr_t);
RELEASED(void, timer_nmi_relay, void);
struct kernray_counter taken_over = {.take_over = true};
enum kernray_status too_short = KERNRAY_PERIOD_TOO_SHORT;
#endif

#ifdef __thumb__
RELEASED(struct kernray_sampling, systick_start, uint32_t);
RELEASED(void, systick_stop, void);

void take_sample(struct kernray_sample *);
KERNRAY_EXCEPTION_HANDLER(SysTick_Handler, take_sample)
void (*const vector)(void) = SysTick_Handler;
#endif

#ifdef __riscv
RELEASED(enum kernray_status, counter_start, struct kernray_counter *);
RELEASED(struct kernray_sampling, counter_sampling, const struct kernray_counter *);
RELEASED(bool, counter_acknowledge, const struct kernray_counter *);
RELEASED(uint64_t, counter_read, const struct kernray_counter *);
RELEASED(void, counter_stop, const struct kernray_counter *);

enum kernray_event events[] = {KERNRAY_EVENT_CYCLES, KERNRAY_EVENT_INSTRUCTIONS,
                               KERNRAY_EVENT_CACHE_MISSES, KERNRAY_EVENT_BRANCH_MISSES};
enum kernray_status statuses[] = {KERNRAY_OK, KERNRAY_NO_COUNTERS, KERNRAY_NO_SUCH_EVENT, KERNRAY_IN_USE,
                                  KERNRAY_PERIOD_TOO_SHORT};
struct kernray_counter counter = {.event = KERNRAY_EVENT_RAW, .period = 1, .raw = 1};
#endif
