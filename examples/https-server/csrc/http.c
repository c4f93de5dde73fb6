/*
 * Inside a domain: a parser of HTTP/1.0 and HTTP/1.1 requests, with two bugs to switch on.
 *
 * A function that returns `int` gives 0, or the status to refuse the request with.
 */

#include "http.h"

#include <string.h>

struct span {
    const uint8_t *start;
    size_t length;
};

struct head {
    struct span method, target;
    bool is_old, closes, has_host, has_length, has_range;
    uint64_t body_length, first, last;
};

#define IS(span, text) \
    ((span).length == sizeof(text) - 1 && !memcmp((span).start, text, (span).length))
#define IS_NAME(span, text) ((span).length == sizeof(text) - 1 && has_letters((span), text))

static bool has_letters(struct span span, const char *lower)
{
    for (size_t at = 0; at < span.length; at++) {
        uint8_t byte = span.start[at];
        if ((byte >= 'A' && byte <= 'Z' ? byte + 32 : byte) != lower[at])
            return false;
    }
    return true;
}

/* Moves what precedes the first `mark` from `rest` to `piece`. Without one, it moves everything. */
static bool split(struct span *rest, uint8_t mark, struct span *piece)
{
    const uint8_t *found = memchr(rest->start, mark, rest->length);
    *piece = (struct span){rest->start, found ? (size_t)(found - rest->start) : rest->length};
    size_t taken = piece->length + (found != NULL);
    *rest = (struct span){rest->start + taken, rest->length - taken};
    return found;
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static struct span trimmed(struct span span)
{
    while (span.length && is_blank(span.start[0]))
        span.start++, span.length--;
    while (span.length && is_blank(span.start[span.length - 1]))
        span.length--;
    return span;
}

static bool is_word(struct span span)
{
    for (size_t at = 0; at < span.length; at++)
        if (span.start[at] <= ' ' || span.start[at] >= 127)
            return false;
    return span.length;
}

static bool read_number(struct span span, uint64_t *number)
{
    *number = 0;
    for (size_t at = 0; at < span.length; at++) {
        unsigned digit = span.start[at] - '0';
        if (digit > 9 || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, digit, number))
            return false;
    }
    return span.length;
}

static int hex_digit(uint8_t byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    return (byte | 32) >= 'a' && (byte | 32) <= 'f' ? (byte | 32) - 'a' + 10 : -1;
}

static int read_first_line(struct span line, struct head *head)
{
    if (!split(&line, ' ', &head->method) || !split(&line, ' ', &head->target) ||
        !is_word(head->method) || !is_word(head->target) || head->target.start[0] != '/')
        return 400;
    head->closes = head->is_old = IS(line, "HTTP/1.0");
    if (head->is_old || IS(line, "HTTP/1.1"))
        return 0;
    return line.length == 8 && !memcmp(line.start, "HTTP/", 5) ? 505 : 400;
}

static int read_field(struct span line, struct head *head)
{
    struct span name, piece;
    if (!split(&line, ':', &name) || !is_word(name) || memchr(line.start, '\r', line.length) ||
        memchr(line.start, 0, line.length))
        return 400;
    struct span value = trimmed(line);
    if (IS_NAME(name, "host")) {
        if (head->has_host)
            return 400;
        head->has_host = true;
    } else if (IS_NAME(name, "content-length")) {
        if (head->has_length || !read_number(value, &head->body_length))
            return 400;
        head->has_length = true;
    } else if (IS_NAME(name, "transfer-encoding")) {
        return 501;
    } else if (IS_NAME(name, "connection")) {
        while (value.length) {
            split(&value, ',', &piece);
            piece = trimmed(piece);
            head->closes |= IS_NAME(piece, "close");
        }
    } else if (IS_NAME(name, "range")) {
        /* A server may ignore a range, so other forms get the whole. */
        head->has_range = split(&value, '=', &piece) && IS_NAME(piece, "bytes") &&
                          split(&value, '-', &piece) && read_number(piece, &head->first) &&
                          read_number(value, &head->last) && head->first <= head->last;
    }
    return 0;
}

/* Not inlined, so that the check of its stack comes before anything else uses the damage. */
__attribute__((noinline)) static int stage_path(struct span target, bool plant_bugs,
                                                struct staging *staging)
{
    uint8_t path[LONGEST_PATH];
    struct span encoded;
    size_t length = 0;
    split(&target, '?', &encoded);
    for (size_t at = 0; at < encoded.length; at++) {
        int byte = encoded.start[at];
        if (byte == '%') {
            int high, low;
            if (encoded.length - at < 3 || (high = hex_digit(encoded.start[++at])) < 0 ||
                (low = hex_digit(encoded.start[++at])) < 0)
                return 400;
            byte = high << 4 | low;
        }
        /* The planted overflow: a long path runs over the stack. */
        if (!plant_bugs && length == sizeof path)
            return 414;
        path[length++] = byte;
    }
    memcpy(staging->data, path, length);
    staging->data_length = length;
    return 0;
}

static int stage_echo(const struct head *head, const uint8_t *body, bool plant_bugs,
                      struct staging *staging)
{
    uint64_t first = 0, length = head->body_length;
    if (head->has_range) {
        uint64_t last = head->last;
        first = head->first;
        /* The planted over-read: the range is trusted to lie within the body. */
        if (!plant_bugs) {
            if (first >= length)
                return 416;
            last = last < length ? last : length - 1;
        }
        if (last - first >= LONGEST_BODY)
            return 416;
        length = last - first + 1;
    }
    memcpy(staging->data, (const void *)((uintptr_t)body + first), length);
    staging->action = head->has_range ? ECHO_PART : ECHO;
    staging->data_length = length;
    staging->first = first;
    staging->whole = head->body_length;
    return 0;
}

static int stage(const uint8_t *input, size_t length, bool plant_bugs, struct staging *staging)
{
    struct span rest = {input, length < LONGEST_HEAD ? length : LONGEST_HEAD}, line;
    struct head head = {0};
    int status;
    for (;;) {
        if (!split(&rest, '\n', &line))
            return length < LONGEST_HEAD ? 0 : 431;
        if (!line.length || line.start[--line.length] != '\r')
            return 400;
        if (line.length) {
            status = head.method.start ? read_field(line, &head) : read_first_line(line, &head);
            if (status)
                return status;
        } else if (head.method.start) {
            break;
        }
    }
    if (!head.has_host && !head.is_old)
        return 400;
    if (head.body_length > LONGEST_BODY)
        return 413;
    size_t end = rest.start - input + head.body_length;
    if (end > length)
        return 0;
    if ((status = stage_path(head.target, plant_bugs, staging)))
        return status;

    staging->length = end;
    staging->last = head.closes;
    struct span path = {staging->data, staging->data_length};
    if (IS(head.method, "GET"))
        staging->action = GET;
    else if (IS(head.method, "HEAD"))
        staging->action = HEAD;
    else if (IS(head.method, "POST"))
        return IS(path, "/echo") ? stage_echo(&head, rest.start, plant_bugs, staging) : 404;
    else
        return 501;
    return 0;
}

void parse_request(const uint8_t *input, size_t length, bool plant_bugs, struct staging *staging)
{
    memset(staging, 0, offsetof(struct staging, data));
    staging->status = stage(input, length, plant_bugs, staging);
    if (staging->status)
        staging->action = REFUSE;
}
