/* A first process that spends its time in each of the ways that a user stack can be hard to follow.
 * With -DLIBRARY=NAME it is instead a library, whose work is done in NAME. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SPIN() for (volatile int turn = 0; turn < 2000000; turn++)

#ifdef LIBRARY

void LIBRARY(void)
{
    SPIN();
}

void enter(void)
{
    LIBRARY();
}

#else

/* The libraries have one size, and so take one address in turn. */
void use(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    void (*volatile enter)(void) = dlsym(library, "enter");
    printf("library %p\n", enter);
    enter();
    dlclose(library);
}

void use_red(void)
{
    use("/lib/red.so");
}

void use_green(void)
{
    use("/lib/green.so");
}

void use_blue(void)
{
    use("/mounted/blue.so");
}

void touch(volatile char *page)
{
    *page = 1;
}

void fault(void)
{
    enum { SIZE = 16 << 20 };
    char *pages = mmap(NULL, SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int at = 0; at < SIZE; at += 4096)
        touch(pages + at);
    munmap(pages, SIZE);
}

void handle(int)
{
    SPIN();
}

void interrupt(void)
{
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
}

void ask_time(void)
{
    for (int turn = 0; turn < 1000000; turn++)
        time(NULL);
}

void in_child(void)
{
    SPIN();
}

void *in_thread(void *)
{
    pthread_setname_np(pthread_self(), "helper");
    printf("thread %d/%d\n", getpid(), gettid());
    SPIN();
    return NULL;
}

/* A forked child has none of its parent's code mapped until it runs it. */
void spawn(void)
{
    if (!fork()) {
        in_child();
        pthread_t thread;
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_join(thread, NULL);
        _exit(0);
    }
    wait(NULL);
}

int main(void)
{
    setbuf(stdout, NULL);
    mount("/store", "/mounted", NULL, MS_BIND, NULL);
    for (int round = 0; round < 8; round++) {
        use_red();
        use_green();
        use_blue();
        fault();
        interrupt();
        ask_time();
        spawn();
    }
    puts("guest: done");
    reboot(RB_AUTOBOOT);
}

#endif
