/*
 * A workload of functions that are little but prologue and epilogue, where a frame is half built.
 * Every stack is a beginning of kernel_main > outer > middle > inner. It never powers off.
 */
#include "guest.h"

unsigned inner(unsigned x)
{
    volatile unsigned on_the_stack = x;
    return on_the_stack;
}

unsigned middle(unsigned x)
{
    return inner(x) + x;
}

unsigned outer(unsigned x)
{
    return middle(x) ^ middle(x + 1);
}

void kernel_main(void)
{
    for (unsigned call = 0;; call++)
        outer(call);
}
