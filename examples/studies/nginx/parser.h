/*
 * Comes before nginx's calls of its parser, and runs that in a domain. The parser works on a stand-in for
 * the request there. One crossing parses as many lines as have arrived, and the calls after it take their results.
 */
#include "isolate.h"

#define LINE_POINTERS(DO) \
    DO(request_start) DO(method_end) DO(uri_start) DO(uri_ext) DO(args_start) DO(uri_end) DO(request_end) \
    DO(schema_start) DO(schema_end) DO(host_start) DO(host_end) DO(port_end) DO(http_protocol.data)
#define LINE_NUMBERS(DO) \
    DO(state) DO(method) DO(http_version) DO(http_major) DO(http_minor) \
    DO(complex_uri) DO(quoted_uri) DO(plus_in_uri) DO(empty_path_in_uri)
#define HEADER_POINTERS(DO) DO(header_name_start) DO(header_name_end) DO(header_start) DO(header_end)
#define HEADER_NUMBERS(DO) DO(state) DO(header_hash) DO(lowcase_index) DO(invalid_header)

#define COUNT(field) +1
#define COPY(field) own.field = r->field;
#define SEND(field) *value++ = (uintptr_t) own.field;
#define TAKE_NUMBER(field) r->field = *value++;
/* A pointer may be null, stay as it was, or lead into the buffer. */
#define TAKE_POINTER(field) \
    is_sound &= !*value || (u_char *) *value == r->field || ((u_char *) *value >= b->start && (u_char *) *value <= b->last); \
    r->field = (u_char *) *value++;
#define ASCENDS(...) ascends((u_char *[]) {__VA_ARGS__}, sizeof((u_char *[]) {__VA_ARGS__}) / sizeof(u_char *))
#define MOST_STEPS 64

/* What one call of the parser has returned, and where it has stopped. */
struct step {
    ngx_int_t outcome;
    u_char *pos;
};

struct reply {
    struct step line;
    uintptr_t line_values[LINE_POINTERS(COUNT) LINE_NUMBERS(COUNT)];
    struct header {
        struct step step;
        uintptr_t values[HEADER_POINTERS(COUNT) HEADER_NUMBERS(COUNT)];
        u_char lowcase[NGX_HTTP_LC_HEADER_LEN];
    } headers[MOST_STEPS];
    struct {
        ngx_int_t outcome;
        size_t length, extension_length;
        ngx_str_t args;
        u_char *args_start;
        unsigned plus_in_uri, quoted_uri;
        u_char bytes[REPLY_ROOM / 2];
    } uri;
};

/* The next header's result holds if all of these are still the same. */
static struct {
    const struct reply *reply;
    size_t next;
    ngx_atomic_uint_t connection;
    u_char *pos, *last;
    ngx_uint_t underscores;
} ahead;

static void parse_headers_from(u_char *pos, const struct job *job)
{
    const ngx_http_request_t *r = job->input;
    struct header *header = ((struct reply *) job->reply)->headers, *end = header + MOST_STEPS;
    ngx_buf_t rest = {.pos = pos, .last = r->header_in->last};
    ngx_http_request_t own;
    HEADER_POINTERS(COPY) HEADER_NUMBERS(COPY)
    ngx_memcpy(own.lowcase_header, r->lowcase_header, NGX_HTTP_LC_HEADER_LEN);
    own.state = pos == r->header_in->pos ? r->state : 0;
    own.upstream = NULL;
    do {
        uintptr_t *value = header->values;
        header->step.outcome = ngx_http_parse_header_line(&own, &rest, job->option);
        header->step.pos = rest.pos;
        HEADER_POINTERS(SEND) HEADER_NUMBERS(SEND)
        ngx_memcpy(header->lowcase, own.lowcase_header, NGX_HTTP_LC_HEADER_LEN);
    } while (header->step.outcome == NGX_OK && ++header < end);
}

static intptr_t parse_headers(void *job)
{
    parse_headers_from(((const ngx_http_request_t *) ((struct job *) job)->input)->header_in->pos, job);
    return 0;
}

static intptr_t parse_line_and_headers(void *argument)
{
    const struct job *job = argument;
    const ngx_http_request_t *r = job->input;
    struct reply *reply = job->reply;
    uintptr_t *value = reply->line_values;
    ngx_buf_t rest = {.pos = r->header_in->pos, .last = r->header_in->last};
    ngx_http_request_t own;
    LINE_POINTERS(COPY) LINE_NUMBERS(COPY)
    reply->line.outcome = ngx_http_parse_request_line(&own, &rest);
    reply->line.pos = rest.pos;
    LINE_POINTERS(SEND) LINE_NUMBERS(SEND)
    if (reply->line.outcome == NGX_OK)
        parse_headers_from(rest.pos, job);
    return 0;
}

static intptr_t parse_uri(void *argument)
{
    const struct job *job = argument;
    __typeof__(((struct reply *) 0)->uri) *uri = &((struct reply *) job->reply)->uri;
    ngx_http_request_t own = *(const ngx_http_request_t *) job->input;
    own.uri.data = uri->bytes;
    own.exten.len = SIZE_MAX;
    uri->outcome = ngx_http_parse_complex_uri(&own, job->option);
    uri->length = own.uri.len, uri->extension_length = own.exten.len;
    uri->args = own.args, uri->args_start = own.args_start;
    uri->plus_in_uri = own.plus_in_uri, uri->quoted_uri = own.quoted_uri;
    return 0;
}

/* Null pointers do not count. */
static int ascends(u_char *const *pointer, size_t count)
{
    for (u_char *highest = NULL; count--; pointer++) {
        if (*pointer && *pointer < highest)
            return 0;
        highest = ngx_max(highest, *pointer);
    }
    return 1;
}

/* nginx then ends the request as it would a malformed one, and the client gets nothing. */
static ngx_int_t give_up(ngx_http_request_t *r, const void *reply, ngx_int_t outcome)
{
    if (reply)
        distrust_parser();
    ahead.reply = NULL;
    r->header_name_start = r->header_end = r->header_in->start;
    r->request_start = NULL;
    r->connection->error = 1;
    return outcome;
}

static void look_ahead(ngx_http_request_t *r, const struct reply *reply, size_t next, ngx_uint_t underscores)
{
    ahead = (__typeof__(ahead)) {reply, next, r->connection->number, r->header_in->pos, r->header_in->last, underscores};
}

static ngx_int_t parse_line_elsewhere(ngx_http_request_t *r, ngx_buf_t *b)
{
    ngx_http_core_srv_conf_t *server = ngx_http_get_module_srv_conf(r, ngx_http_core_module);
    const struct reply *reply = parse_elsewhere(parse_line_and_headers, (struct job) {r, 0, server->underscores_in_headers, 0});
    if (!reply)
        return give_up(r, reply, NGX_HTTP_PARSE_INVALID_REQUEST);
    const uintptr_t *value = reply->line_values;
    ngx_int_t outcome = reply->line.outcome;
    int is_sound = reply->line.pos && ASCENDS(b->pos, reply->line.pos, b->last);
    LINE_POINTERS(TAKE_POINTER) LINE_NUMBERS(TAKE_NUMBER)
    if (outcome == NGX_OK)
        is_sound &= r->request_start && r->method_end && r->uri_start && r->uri_end && r->request_end &&
            (r->empty_path_in_uri || r->uri_start < (r->args_start ? r->args_start - 1 : r->uri_end)) &&
            (r->schema_start || !r->schema_end) && (r->host_start || !r->host_end) &&
            ASCENDS(b->start, r->request_start, r->method_end, r->uri_start, r->uri_ext,
                    r->args_start ? r->args_start - 1 : NULL, r->args_start, r->uri_end, r->request_end, reply->line.pos - 1) &&
            ASCENDS(b->start, r->schema_start, r->schema_end, r->host_start, r->host_end, r->http_protocol.data, r->request_end);
    else if (outcome == NGX_AGAIN)
        is_sound &= reply->line.pos == b->last &&
            (!r->state || (r->request_start && ASCENDS(b->start, r->request_start, b->last)));
    else
        is_sound &= outcome >= NGX_HTTP_CLIENT_ERROR && outcome < NGX_HTTP_PARSE_INVALID_HEADER;
    if (!is_sound)
        return give_up(r, reply, NGX_HTTP_PARSE_INVALID_REQUEST);
    b->pos = reply->line.pos;
    look_ahead(r, outcome == NGX_OK ? reply : NULL, 0, server->underscores_in_headers);
    return outcome;
}

static ngx_int_t parse_header_elsewhere(ngx_http_request_t *r, ngx_buf_t *b, ngx_uint_t underscores)
{
    if (!ahead.reply || ahead.next == MOST_STEPS || ahead.connection != r->connection->number ||
        ahead.pos != b->pos || ahead.last != b->last || ahead.underscores != underscores)
        look_ahead(r, parse_elsewhere(parse_headers, (struct job) {r, 0, underscores, 0}), 0, underscores);
    if (!ahead.reply)
        return give_up(r, NULL, NGX_HTTP_PARSE_INVALID_HEADER);
    const struct header *header = &ahead.reply->headers[ahead.next];
    const uintptr_t *value = header->values;
    ngx_int_t outcome = header->step.outcome;
    int is_sound = header->step.pos && ASCENDS(b->pos, header->step.pos, b->last);
    HEADER_POINTERS(TAKE_POINTER) HEADER_NUMBERS(TAKE_NUMBER)
    ngx_memcpy(r->lowcase_header, header->lowcase, NGX_HTTP_LC_HEADER_LEN);
    if (outcome == NGX_OK)
        is_sound &= r->header_name_start && r->header_name_end && r->header_start && r->header_end &&
            r->lowcase_index <= NGX_HTTP_LC_HEADER_LEN && header->step.pos > b->pos &&
            ASCENDS(b->start, r->header_name_start, r->header_name_end, r->header_start, r->header_end, header->step.pos - 1);
    else if (outcome == NGX_AGAIN)
        is_sound &= header->step.pos == b->last &&
            (!r->state || (r->header_name_start && ASCENDS(b->start, r->header_name_start, b->last)));
    else
        is_sound &= r->header_name_start && r->header_end && ASCENDS(b->start, r->header_name_start, r->header_end, b->last - 1);
    if (!is_sound)
        return give_up(r, ahead.reply, NGX_HTTP_PARSE_INVALID_HEADER);
    b->pos = header->step.pos;
    look_ahead(r, outcome == NGX_OK ? ahead.reply : NULL, ahead.next + 1, underscores);
    return outcome;
}

static ngx_int_t parse_uri_elsewhere(ngx_http_request_t *r, ngx_uint_t merge_slashes)
{
    const struct reply *reply = NULL;
    if (r->uri.len <= sizeof reply->uri.bytes)
        reply = parse_elsewhere(parse_uri, (struct job) {r, 0, merge_slashes, 0});
    if (reply && reply->uri.outcome != NGX_OK)
        return NGX_HTTP_PARSE_INVALID_REQUEST;
    size_t length = reply ? reply->uri.length : 0, extension = reply ? reply->uri.extension_length : 0;
    if (!length || length > r->uri.len || (extension != SIZE_MAX && extension > length) ||
        !ASCENDS(r->uri_start, reply->uri.args_start, reply->uri.args.data, r->uri_end) ||
        reply->uri.args.len > (size_t) (reply->uri.args.data ? r->uri_end - reply->uri.args.data : 0))
        return give_up(r, reply, NGX_HTTP_PARSE_INVALID_REQUEST);
    ngx_memcpy(r->uri.data, reply->uri.bytes, length);
    r->uri.len = length, r->uri_ext = NULL;
    if (extension != SIZE_MAX)
        r->exten = (ngx_str_t) {extension, r->uri.data + length - extension};
    r->args = reply->uri.args, r->args_start = reply->uri.args_start;
    r->plus_in_uri = reply->uri.plus_in_uri, r->quoted_uri = reply->uri.quoted_uri;
    return NGX_OK;
}

#define ngx_http_parse_request_line parse_line_elsewhere
#define ngx_http_parse_header_line parse_header_elsewhere
#define ngx_http_parse_complex_uri parse_uri_elsewhere
