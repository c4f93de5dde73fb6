/* Each thread has a domain that may make no system call, and a data domain for its replies. */
#include "isolate.h"

#include <sdrad.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static __thread struct {
    sdrad_domain *domain;
    sdrad_data *data;
    sdrad_grant grant;
    void *reply;
    time_t last_report;
} own;

void start_parser(void)
{
    sdrad_options options = {.policy = "version = 1\nbase = 'deny-all'",
                             .flags = getenv("PARSER_HARDENED") ? SDRAD_HARDENED : 0};
    if (sdrad_domain_new(&options, &own.domain) || sdrad_data_new(REPLY_ROOM, &own.data) ||
        sdrad_data_grant(own.data, own.domain, SDRAD_ACCESS_WRITE, &own.grant) ||
        sdrad_data_address(own.data, &own.reply)) {
        fprintf(stderr, "cannot isolate the parser: %s\n", sdrad_error_message());
        exit(EXIT_FAILURE);
    }
}

/* The domain has no threads, so the reply stays as it is until the next call. */
const void *parse_elsewhere(intptr_t (*parser)(void *), struct job job)
{
    job.reply = own.grant.address;
    sdrad_status status = sdrad_call(own.domain, parser, &job, NULL);
    if (status == SDRAD_OK)
        return own.reply;
    if (time(NULL) != own.last_report)
        fprintf(stderr, "the parser failed: %s\n", sdrad_error_message());
    own.last_report = time(NULL);
    /* A domain whose process was killed has lost its grant. */
    if (status == SDRAD_KILLED)
        sdrad_data_grant(own.data, own.domain, SDRAD_ACCESS_WRITE, &own.grant);
    return NULL;
}

void distrust_parser(void)
{
    sdrad_reset(own.domain);
}
