/* A library that the host loads after its domain has started. */
#include <stdint.h>

void (*late_hook)(void);

void late_set_hook(void (*hook)(void))
{
    late_hook = hook;
}

intptr_t late_count(volatile char *byte)
{
    static int count;
    return ++count + (byte ? *byte : 0);
}

/* libfirst.so is this file with another answer. */
int late_who(void)
{
    return WHO;
}

intptr_t late_ask_who(void)
{
    return late_who();
}
