/* The benchmark's baseline, in place of isolate.c: each thread has a child process, behind a socket. */
#define _GNU_SOURCE
#include "isolate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A longer input than this fails. */
struct message {
    intptr_t (*parser)(void *);
    struct job job;
    char input[1 << 17];
};

static __thread pid_t child;
static __thread int line;
static __thread struct message *buffer;

static void serve(int parent)
{
    static char reply[REPLY_ROOM];
    /* It must not keep the clients' connections open. */
    dup2(parent, 3);
    close_range(4, ~0u, 0);
    while (read(3, buffer, sizeof *buffer) > 0) {
        buffer->job.input = buffer->input;
        buffer->job.reply = reply;
        send(3, reply, buffer->parser(&buffer->job), 0);
    }
    _exit(0);
}

void start_parser(void)
{
    buffer = malloc(sizeof *buffer);
}

const void *parse_elsewhere(intptr_t (*parser)(void *), struct job job)
{
    if (!child) {
        int ends[2];
        if (!buffer || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) || (child = fork()) < 0)
            abort();
        if (!child)
            serve(ends[1]);
        close(ends[1]);
        line = ends[0];
    }
    if (job.size > sizeof buffer->input)
        return NULL;
    buffer->parser = parser;
    buffer->job = job;
    memcpy(buffer->input, job.input, job.size);
    send(line, buffer, offsetof(struct message, input) + job.size, MSG_NOSIGNAL);
    if (read(line, buffer, sizeof *buffer) > 0)
        return buffer;
    distrust_parser();
    return NULL;
}

void distrust_parser(void)
{
    close(line);
    waitpid(child, NULL, 0);
    child = 0;
}
