/*
 * Host: reads counts, makes so many empty calls, and writes the nanoseconds that they took.
 * They are its own, or else those of the library that its argument names.
 */
#include <dlfcn.h>
#include <sdrad.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static intptr_t nothing(void *unused)
{
    (void)unused;
    return 0;
}

static void own_calls(uint64_t rounds)
{
    static sdrad_domain *domain;
    if (!domain && sdrad_domain_new(NULL, &domain) != SDRAD_OK)
        abort();
    while (rounds--)
        if (sdrad_call(domain, nothing, NULL, NULL) != SDRAD_OK)
            abort();
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

int main(int count, char **arguments)
{
    void (*calls)(uint64_t) = count > 1 ? dlsym(dlopen(arguments[1], RTLD_NOW), "empty_calls") : own_calls;
    calls(1);
    for (uint64_t rounds; read(0, &rounds, sizeof rounds) == sizeof rounds;) {
        uint64_t start = now();
        calls(rounds);
        uint64_t spent = now() - start;
        if (write(1, &spent, sizeof spent) < 0)
            return 1;
    }
}
