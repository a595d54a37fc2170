/* Forks, recurses, and spends some time in a library function that has no name. */
#define SPIN(millions) for (volatile long i = 0; i < (millions) * 1000000L; i++)

#ifdef LIBRARY
static void hidden(void) { SPIN(10); }
void exported(void) { hidden(); SPIN(5); }
#else
void exported(void);
void light(void) { SPIN(8); }
void heavy(void) { SPIN(25); }
void middle(int depth) {
    SPIN(4);
    if (depth > 0)
        middle(depth - 1);
    else
        heavy();
    light();
}
int main(void) {
    light();
    middle(1);
    exported();
    return 0;
}
#endif
