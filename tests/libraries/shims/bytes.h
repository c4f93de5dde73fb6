/* The shims run on the host and inside a domain. */
#pragma once

#include <stddef.h>

/* A block from `malloc` that the caller frees. Mirrors `Bytes` in lib.rs. */
struct bytes {
    unsigned char *data;
    size_t size;
};
