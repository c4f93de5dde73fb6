/* Inside a domain: what the HTTP parser stages. server/parser.rs mirrors it. */

#ifndef HTTP_H
#define HTTP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LONGEST_PATH = 256, LONGEST_HEAD = 8192, LONGEST_BODY = 65536 };

enum action { INCOMPLETE, GET, HEAD, ECHO, ECHO_PART, REFUSE };

struct staging {
    uint32_t action;
    /* How much of the input the request takes. */
    uint32_t length;
    /* Whether the connection ends after the reply. */
    uint32_t last;
    /* For REFUSE. */
    uint32_t status;
    /* For ECHO_PART: where the part starts, and the size of the whole. */
    uint32_t first, whole;
    /* The decoded path, or the bytes to echo. */
    uint32_t data_length;
    uint8_t data[LONGEST_BODY];
};

_Static_assert(offsetof(struct staging, data) == 28, "the host expects seven words");

/* Stages the first request of `input`. */
void parse_request(const uint8_t *input, size_t length, bool plant_bugs, struct staging *staging);

#endif
