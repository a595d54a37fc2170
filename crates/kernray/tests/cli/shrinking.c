/* Preloaded, this empties the file $SHRINK just before the program's read number $AT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset) {
    static atomic_int reads;
    __typeof__(pread64) *real = dlsym(RTLD_NEXT, "pread64");
    if (reads++ == atoi(getenv("AT")) && truncate(getenv("SHRINK"), 0))
        abort();
    return real(file, buffer, size, offset);
}
