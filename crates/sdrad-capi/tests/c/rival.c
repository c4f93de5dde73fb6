/* Another wrapper of sigaction, for LD_PRELOAD. */
int __sigaction(int number, const void *next, void *old);

int sigaction(int number, const void *next, void *old)
{
    return __sigaction(number, next, old);
}
