/*
 * A workload of small functions, which costs a counter of blocks the most. Each round does about
 * 2,500 instructions of lookups, and calls allocate() and release() once.
 */
#include "guest.h"

#define ROUNDS 400000
#define LOOKUPS 64
#define SLOTS 256

struct page {
    struct page *next;
};

static struct page pages[2] = {{pages + 1}}, *free_pages = pages;
static unsigned table[SLOTS];
static volatile unsigned is_locked;

void lock(void)
{
    is_locked = 1;
}

void unlock(void)
{
    is_locked = 0;
}

struct page *allocate(void)
{
    lock();
    struct page *page = free_pages;
    free_pages = page->next;
    unlock();
    return page;
}

void release(struct page *page)
{
    lock();
    page->next = free_pages;
    free_pages = page;
    unlock();
}

unsigned hash(unsigned key)
{
    return (key * 2654435761u >> 16) % SLOTS;
}

void look_up(unsigned key)
{
    unsigned slot = hash(key);
    lock();
    if (table[slot] != key)
        table[slot] = key;
    unlock();
}

void kernel_main(void)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct page *page = allocate();
        for (unsigned key = 0; key < LOOKUPS; key++)
            look_up(round + key);
        release(page);
    }
    print("guest: done\n");
    power_off();
}
