/* A library that the host loads after the first domain has started. */
#include <signal.h>

void late_install(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler}, 0);
}
