/* Lays out executable memory, prints an address, and waits for the end of its input. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20, ALL = PROT_READ | PROT_WRITE | PROT_EXEC };

static const unsigned char wrpkru[] = {0x0f, 0x01, 0xef};
extern unsigned char sets_keys[];

/* Filled with `nop`, between two pages that are not executable. */
static unsigned char *region(size_t size) {
    unsigned char *all = mmap(0, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(all != MAP_FAILED && mprotect(all + PAGE, size, ALL) == 0);
    return memset(all + PAGE, 0x90, size);
}

int main(int count, char **arguments) {
    assert(count == 2);
    const char *mode = arguments[1];
    unsigned char *at = sets_keys;
    /* Fails where there is no Yama, which is as good. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    if (!strcmp(mode, "jit")) {
        at = region(4 * PAGE);
        memcpy(at + 0x100, wrpkru, 3);
        memcpy(at + 0x300, "\xb8\x0f\x01\xef\x00", 5);
        memcpy(at + 0x500, "\xc1\xc0\x0f\x01\xef", 5);
        for (int page = 1; page < 4; page++)
            memcpy(at + page * PAGE - 1, wrpkru, 3);
        memcpy(at + 3 * PAGE + 0x100, wrpkru, 3);
        assert(mprotect(at + PAGE, PAGE, PROT_READ | PROT_EXEC) == 0);
        assert(mprotect(at + 2 * PAGE, PAGE, PROT_EXEC) == 0);
        assert(mprotect(at + 3 * PAGE, PAGE, PROT_READ) == 0);
    } else if (!strcmp(mode, "large")) {
        at = region(2 * MIB);
        for (int offset = MIB - 1000; offset < MIB + 1000; offset += 3)
            memcpy(at + offset - 1, wrpkru, 3);
    } else if (!strcmp(mode, "patched")) {
        assert(mprotect((void *)((uintptr_t)at & -PAGE), PAGE, ALL) == 0);
        /* The real instruction becomes the operand of a `mov`. */
        at[7] = 0xb8;
    } else if (!strcmp(mode, "short")) {
        int file = open("short", O_RDWR | O_CREAT, 0600);
        assert(write(file, wrpkru, 3) == 3);
        at = mmap(0, 4 * PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
        assert(at != MAP_FAILED);
    } else if (!strcmp(mode, "private")) {
        assert(prctl(PR_SET_DUMPABLE, 0) == 0);
    }
    printf("%ju\n", (uintmax_t)(uintptr_t)at);
    fflush(stdout);
    return getchar() != EOF;
}
