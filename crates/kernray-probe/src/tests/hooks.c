/* Compiled with each kind of hook. Every argument must outlive the hook that runs before it. */
long leaf(long a, long b, long c, long d, long e, long f, double g)
{
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + (long)g;
}

long caller(void)
{
    long sum = 0;
    for (int i = 0; i < 5; i++)
        sum += leaf(1, 2, 3, 4, 5, 6, 9.0);
    return sum;
}
