/* A program with no shared library at all. */
#include "check.h"

static void say_goodbye(void)
{
    puts(sdrad_in_domain() ? "inside" : "outside");
}

static intptr_t register_goodbye(void *unused)
{
    return atexit(say_goodbye) + (unused != NULL);
}

int main(void)
{
    sdrad_domain *domain = start((sdrad_options){0});
    return call(domain, register_goodbye, NULL) || sdrad_domain_close(domain);
}
