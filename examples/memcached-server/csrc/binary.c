/* Inside a domain: the binary protocol. */

#include "parser.h"

enum { HEADER = 24 };

static const struct shape {
    uint8_t command, options, extras;
} SHAPES[256] = {
    [0x00] = {GET, 0, 0},
    [0x01] = {SET, 0, 8},
    [0x02] = {ADD, 0, 8},
    [0x03] = {REPLACE, 0, 8},
    [0x04] = {DELETE, 0, 0},
    [0x05] = {INCREMENT, 0, 20},
    [0x06] = {DECREMENT, 0, 20},
    [0x07] = {QUIT, 0, 0},
    [0x08] = {FLUSH, 0, 4},
    [0x09] = {GET, QUIET, 0},
    [0x0a] = {NOOP, 0, 0},
    [0x0b] = {VERSION, 0, 0},
    [0x0c] = {GET, WITH_KEY, 0},
    [0x0d] = {GET, WITH_KEY | QUIET, 0},
    [0x0e] = {APPEND, 0, 0},
    [0x0f] = {PREPEND, 0, 0},
    [0x10] = {STATS, 0, 0},
    [0x11] = {SET, QUIET, 8},
    [0x12] = {ADD, QUIET, 8},
    [0x13] = {REPLACE, QUIET, 8},
    [0x14] = {DELETE, QUIET, 0},
    [0x15] = {INCREMENT, QUIET, 20},
    [0x16] = {DECREMENT, QUIET, 20},
    [0x17] = {QUIT, QUIET, 0},
    [0x18] = {FLUSH, QUIET, 4},
    [0x19] = {APPEND, QUIET, 0},
    [0x1a] = {PREPEND, QUIET, 0},
    [0x1b] = {VERBOSITY, 0, 4},
    [0x1c] = {TOUCH, 0, 4},
    [0x1d] = {GET, WITH_TOUCH, 4},
    [0x1e] = {GET, WITH_TOUCH | QUIET, 4},
    [0x23] = {GET, WITH_TOUCH | WITH_KEY, 4},
    [0x24] = {GET, WITH_TOUCH | WITH_KEY | QUIET, 4},
};

static uint32_t load32(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

static uint64_t load64(const uint8_t *at) {
    return (uint64_t)load32(at) << 32 | load32(at + 4);
}

static bool give_up(struct parser *parser, struct request *request) {
    request->command = MALFORMED;
    request->options |= LAST;
    request->end = parser->length;
    return true;
}

static void read_extras(struct request *request, const uint8_t *extras, uint32_t length) {
    if (length == 4) {
        request->expiry = load32(extras);
    } else if (length == 8) {
        request->flags = load32(extras);
        request->expiry = load32(extras + 4);
    } else if (length == 20) {
        request->delta = load64(extras);
        request->initial = load64(extras + 8);
        request->expiry = load32(extras + 16);
        if (request->expiry != UINT32_MAX) request->options |= CREATE;
    }
}

bool parse_binary(struct parser *parser, struct request *request) {
    if (!has_input(parser, parser->at + HEADER)) return false;
    const uint8_t *header = parser->input + parser->at;
    struct shape shape = SHAPES[header[1]];
    uint32_t key = header[2] << 8 | header[3], extras = header[4], body = load32(header + 8);
    int64_t value = (int64_t)body - key - extras;
    bool takes_key = shape.command >= GET && shape.command <= TOUCH;
    bool takes_value = shape.command >= SET && shape.command <= PREPEND;

    request->opcode = header[1];
    request->opaque = load32(header + 12);
    request->cas = load64(header + 16);
    request->options = BINARY | shape.options | (request->cas ? WITH_CAS : 0);
    request->end = (uint64_t)parser->at + HEADER + body;
    if (header[0] != 0x80 || key > LONGEST_KEY) return give_up(parser, request);
    /* The planted bug is the lack of this check. */
    if (value < 0 && !parser->plant_bug) return give_up(parser, request);

    uint32_t key_at = parser->at + HEADER + extras;
    if (value > LONGEST_VALUE) {
        if (!has_input(parser, key_at + key)) return false;
        request->command = TOO_LARGE;
        request->key_at = key_at;
        request->key_length = shape.command == SET ? key : 0;
        return true;
    }
    if (!has_input(parser, request->end)) return false;
    if (shape.command == NONE) {
        request->command = UNKNOWN;
        return true;
    }
    bool extras_fit = extras == shape.extras || (shape.command == FLUSH && extras == 0);
    bool key_fits = takes_key == (key > 0) || shape.command == STATS;
    if (!extras_fit || !key_fits || (value != 0 && !takes_value)) return give_up(parser, request);
    if (takes_value && !stage_value(parser, request, key_at + key, value)) return false;
    read_extras(request, header + HEADER, extras);
    request->command = shape.command;
    request->key_at = key_at;
    request->key_length = key;
    return true;
}
