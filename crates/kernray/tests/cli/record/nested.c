/* A guest that spends three quarters of its time in one function. Its entry must come first. */
void most(void), rest(void);

void _start(void) {
    for (;;)
        most(), rest();
}

#define SPIN(turns) __asm__ volatile("mov $" #turns ", %%ecx; 1: dec %%ecx; jnz 1b" ::: "ecx")

void most(void) { SPIN(30000); }

void rest(void) { SPIN(10000); }
