/* A library whose constructor makes a domain and calls it, as that of a C++ static object may. */
#include "check.h"

static sdrad_domain *domain;
static sdrad_status made;
static intptr_t made_inside;

static intptr_t how_made(void *unused)
{
    return made + (unused != NULL);
}

static intptr_t make_child(void *unused)
{
    sdrad_domain *child;
    return sdrad_domain_new(NULL, &child) + (unused != NULL);
}

__attribute__((constructor)) static void construct(void)
{
    made = sdrad_domain_new(NULL, &domain);
    if (made == SDRAD_OK)
        made_inside = call(domain, how_made, NULL);
}

int run_case(const char *name)
{
    CHECK(made == SDRAD_OK && made_inside == SDRAD_UNSUPPORTED);
    OK(call(domain, make_child, NULL));
    return printf("%s passed\n", name) < 0;
}
