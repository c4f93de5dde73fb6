// Usage: crash WAY
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *faulty_write(void *address) {
    *(volatile int *)address = 1;
    return NULL;
}

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + depth; }

static void recover(int signal) { _exit(signal); }

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    pthread_t thread;
    fputs("the record is torn\n", stderr);
    assert(strcmp(way, "assert"));
    if (!strcmp(way, "overflow")) return recurse(0);
    if (!strcmp(way, "handled")) signal(SIGSEGV, recover);
    if (!strcmp(way, "thread") && !pthread_create(&thread, NULL, faulty_write, NULL)) pause();
    faulty_write(NULL);
}
