/* A module with code in several sections, and functions inlined into it. */
__attribute__((used, section(".modinfo"))) static const char info[] = "name=m\0vermagic=6.1.0 SMP";

extern int outside(int);

static inline int inner(int value)
{
    return outside(value) * 3;
}

static inline int middle(int value)
{
    return inner(value) + inner(value + 1);
}

int heavy(int value)
{
    return middle(value) ^ middle(~value);
}

__attribute__((section(".text.unlikely"))) int rare(int value)
{
    return inner(value);
}

__attribute__((section(".init.text"))) int init_module(void)
{
    return heavy(1);
}
