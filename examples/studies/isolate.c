/* Each thread has a domain that may make no system call, and a data domain for its replies. */
#include "isolate.h"

#include <sdrad.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static __thread struct {
    sdrad_domain *domain;
    sdrad_grant grant;
    void *reply;
    time_t last_report;
} own;

static void start(void)
{
    sdrad_options options = {.policy = "version = 1\nbase = 'deny-all'",
                             .flags = getenv("PARSER_HARDENED") ? SDRAD_HARDENED : 0};
    sdrad_data *data;
    if (sdrad_domain_new(&options, &own.domain) || sdrad_data_new(REPLY_ROOM, &data) ||
        sdrad_data_grant(data, own.domain, SDRAD_ACCESS_WRITE, &own.grant) ||
        sdrad_data_address(data, &own.reply)) {
        fprintf(stderr, "cannot isolate the parser: %s\n", sdrad_error_message());
        exit(EXIT_FAILURE);
    }
}

/* The domain has no threads, so the reply stays as it is until the next call. */
const void *parse_elsewhere(intptr_t (*parser)(void *), struct job job)
{
    if (!own.domain)
        start();
    job.reply = own.grant.address;
    if (sdrad_call(own.domain, parser, &job, NULL) == SDRAD_OK)
        return own.reply;
    if (time(NULL) != own.last_report)
        fprintf(stderr, "the parser failed: %s\n", sdrad_error_message());
    own.last_report = time(NULL);
    return NULL;
}

void distrust_parser(void)
{
    sdrad_reset(own.domain);
}
