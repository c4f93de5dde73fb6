/* Runs on the host and inside a domain. Keys are 32-bit integers. */
#include "bytes.h"

#include <leveldb/c.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct store {
    leveldb_t *db;
    leveldb_options_t *options;
    leveldb_comparator_t *comparator;
    /* Where LevelDB's own thread writes when it next compares keys, if set. */
    char *_Atomic trap;
};

static _Thread_local bool is_caller;

static void check(char *error) {
    if (error) {
        fprintf(stderr, "leveldb: %s\n", error);
        abort();
    }
}

static int compare(void *state, const char *a, size_t a_size, const char *b, size_t b_size) {
    char *trap = ((struct store *)state)->trap;
    if (trap && !is_caller)
        *(volatile char *)trap = 1;

    uint32_t left = 0, right = 0;
    memcpy(&left, a, a_size < sizeof left ? a_size : sizeof left);
    memcpy(&right, b, b_size < sizeof right ? b_size : sizeof right);
    return (left > right) - (left < right);
}

static const char *name(void *state) {
    (void)state;
    return "u32";
}

static void keep(void *state) {
    (void)state;
}

struct store *shim_leveldb_open(const char *path) {
    struct store *store = calloc(1, sizeof *store);
    char *error = NULL;

    is_caller = true;
    store->comparator = leveldb_comparator_create(store, keep, compare, name);
    store->options = leveldb_options_create();
    leveldb_options_set_comparator(store->options, store->comparator);
    leveldb_options_set_create_if_missing(store->options, true);
    leveldb_options_set_paranoid_checks(store->options, true);
    /* The smallest that LevelDB takes, so that it compacts often. */
    leveldb_options_set_write_buffer_size(store->options, 64 << 10);
    store->db = leveldb_open(store->options, path, &error);
    check(error);
    return store;
}

void shim_leveldb_put(struct store *store, uint32_t key, const char *value, size_t size) {
    leveldb_writeoptions_t *options = leveldb_writeoptions_create();
    char *error = NULL;
    leveldb_put(store->db, options, (const char *)&key, sizeof key, value, size, &error);
    check(error);
    leveldb_writeoptions_destroy(options);
}

struct bytes shim_leveldb_get(struct store *store, uint32_t key) {
    leveldb_readoptions_t *options = leveldb_readoptions_create();
    char *error = NULL;
    size_t size = 0;
    leveldb_readoptions_set_verify_checksums(options, true);
    char *value = leveldb_get(store->db, options, (const char *)&key, sizeof key, &size, &error);
    check(error);
    leveldb_readoptions_destroy(options);
    return (struct bytes){(unsigned char *)value, size};
}

/* Waits while LevelDB's own thread compacts everything. */
void shim_leveldb_compact(struct store *store, char *trap) {
    store->trap = trap;
    leveldb_compact_range(store->db, NULL, 0, NULL, 0);
}

void shim_leveldb_close(struct store *store) {
    leveldb_close(store->db);
    leveldb_options_destroy(store->options);
    leveldb_comparator_destroy(store->comparator);
    free(store);
}
