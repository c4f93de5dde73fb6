/* Inside a domain: the loop over a batch, and the staging of values. */

#include <string.h>

#include "parser.h"

bool has_input(struct parser *parser, uint32_t end) {
    if (end > parser->length) parser->staging->needed = end;
    return end <= parser->length;
}

/* The caller checks that `length` is not negative. */
bool stage_value(struct parser *parser, struct request *request, uint32_t at, int32_t length) {
    struct staging *staging = parser->staging;
    if (length > (int32_t)(staging->values_at - sizeof *staging)) return false;
    request->value_length = length;
    request->value_at = staging->values_at -= length;
    memcpy((uint8_t *)staging + request->value_at, parser->input + at, request->value_length);
    return true;
}

void parse_batch(const uint8_t *input, uint32_t length, const struct request *previous,
                 uint32_t limit, bool plant_bug, struct staging *staging) {
    struct parser parser = {input, length, 0, staging, plant_bug};
    staging->count = staging->needed = 0;
    staging->values_at = STAGING_SIZE;
    for (uint32_t count = 0; count < limit && count < LONGEST_BATCH; count++) {
        if (!has_input(&parser, parser.at + 1)) return;
        struct request *request = &staging->requests[count];
        *request = (struct request){0};
        /* A connection's first byte decides its protocol. */
        bool binary = previous->command == NONE ? input[0] == 0x80 : previous->options & BINARY;
        if (!(binary ? parse_binary(&parser, request) : parse_text(&parser, previous, request)))
            return;
        staging->count = count + 1;
        if (request->options & LAST || request->end > length) return;
        parser.at = request->end;
        previous = request;
    }
}
