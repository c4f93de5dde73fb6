/* How both servers run a parser elsewhere. isolate.c does it with a domain. */
#ifndef ISOLATE_H
#define ISOLATE_H

#include <stddef.h>
#include <stdint.h>

#define REPLY_ROOM (1 << 20)

/* A parser gets this, and returns how many bytes it has written to `reply`. */
struct job {
    const void *input;
    size_t size;
    int option;
    void *reply;
};

/* Call this once on each thread, while there are descriptors to spare. */
void start_parser(void);
/* Returns the reply, or null if the parser has crashed. Check it before you use it. */
const void *parse_elsewhere(intptr_t (*parser)(void *job), struct job job);
/* Resets a parser whose reply makes no sense. */
void distrust_parser(void);

#endif
