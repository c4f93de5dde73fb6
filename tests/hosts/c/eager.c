/* A library whose constructor does the host's remaining steps, while dlopen holds the loader's lock. */
void host_take_steps(void);

__attribute__((constructor)) static void construct(void)
{
    host_take_steps();
}
