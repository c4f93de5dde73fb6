/* What the cases share. */
#define _GNU_SOURCE
#include <sdrad.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "%s:%d: not %s\n%s\n", __FILE__, __LINE__, #condition,          \
                    sdrad_error_report());                                                  \
            exit(1);                                                                        \
        }                                                                                   \
    } while (0)
#define OK(call) CHECK((call) == SDRAD_OK)
#define SAYS(text) CHECK(strstr(sdrad_error_message(), text))

static inline sdrad_domain *start(sdrad_options options)
{
    sdrad_domain *domain;
    OK(sdrad_domain_new(&options, &domain));
    return domain;
}

static inline intptr_t call(sdrad_domain *domain, sdrad_function function, const void *argument)
{
    intptr_t result;
    OK(sdrad_call(domain, function, argument, &result));
    return result;
}
