// Each program defines ENTRY, runs in an empty folder, and prints the same on every run.
//
// Its first line is "Library: what the program does", for the manual. These lines may follow:
//   Packages     the Debian packages to install
//   Modules      the names to give to pkg-config
//   Compile      further flags for the compiler
//   Link         further flags for the linker
//   Environment  NAME=VALUE pairs that the process starts with
// A file beside it with the extension .toml is its domain's policy, and one with .go is a library
// that it links.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __cplusplus
#define ENTRY extern "C" int entry(int argc, char **argv)
#else
#define ENTRY int entry(int argc, char **argv)
#endif

#define CHECK(condition)                                                                 \
    do {                                                                                 \
        if (!(condition)) {                                                              \
            fprintf(stderr, "line %d: %s fails (errno %d)\n", __LINE__, #condition, errno); \
            exit(1);                                                                     \
        }                                                                                \
    } while (0)

// Continues a checksum, which starts at 0.
static inline unsigned checksum(unsigned sum, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) sum = sum * 31 + ((const unsigned char *)data)[i];
    return sum;
}
