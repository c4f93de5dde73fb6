/* Inside a domain: what the parser reads and stages. server/request.rs mirrors it. */

#ifndef PARSER_H
#define PARSER_H

#include <stdbool.h>
#include <stdint.h>

enum {
    LONGEST_KEY = 250,
    LONGEST_LINE = 2048,
    LONGEST_VALUE = 1 << 20,
    LONGEST_BATCH = 64,
    STAGING_SIZE = LONGEST_VALUE + 8192,
};

enum command {
    NONE, GET, SET, ADD, REPLACE, APPEND, PREPEND, DELETE, INCREMENT, DECREMENT, TOUCH,
    END_OF_KEYS, FLUSH, STATS, VERSION, VERBOSITY, NOOP, QUIT,
    UNKNOWN, MALFORMED, BAD_CHUNK, BAD_DELTA, TOO_LARGE,
};

enum option {
    BINARY = 1,
    QUIET = 2,
    WITH_KEY = 4,
    WITH_CAS = 8,
    WITH_TOUCH = 16,
    CREATE = 32,
    /* The start of the next request cannot be found. */
    LAST = 64,
};

/* A text `get` becomes one of these for each key, and then END_OF_KEYS. */
struct request {
    /* Where the next one starts. Only TOO_LARGE may end beyond the input. */
    uint64_t end;
    uint64_t cas, delta, initial;
    int64_t expiry;
    uint32_t key_at, key_length;     /* In the input. */
    uint32_t value_at, value_length; /* In the staging area. */
    uint32_t flags, opaque;
    uint16_t command, opcode;
    uint32_t options;
};

/* Values fill the rest of the area from its end, so an overrun is next to the guard page. */
struct staging {
    /* Volatile, so that it is up to date at a crash. */
    volatile uint32_t count;
    /* How long the input must be for the next request, or 0 if the batch is full. */
    uint32_t needed;
    uint32_t values_at, unused;
    struct request requests[LONGEST_BATCH];
};

_Static_assert(sizeof(struct request) == 72, "the host expects no padding");
_Static_assert(sizeof(struct staging) + LONGEST_VALUE <= STAGING_SIZE, "any one value fits");

struct parser {
    const uint8_t *input;
    uint32_t length, at;
    struct staging *staging;
    bool plant_bug;
};

/* Stages at most `limit` requests. `previous` is the connection's last, or zeros. */
void parse_batch(const uint8_t *input, uint32_t length, const struct request *previous,
                 uint32_t limit, bool plant_bug, struct staging *staging);

/* Each returns false if the request must wait for the next batch. */
bool parse_text(struct parser *parser, const struct request *previous, struct request *request);
bool parse_binary(struct parser *parser, struct request *request);
bool has_input(struct parser *parser, uint32_t end);
bool stage_value(struct parser *parser, struct request *request, uint32_t at, int32_t length);

#endif
