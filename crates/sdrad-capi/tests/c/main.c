/* Runs a case that is linked in, or else one of the plug-in in its second argument. */
#define _GNU_SOURCE
#include <dlfcn.h>

int main(int count, char **arguments)
{
    void *home = count > 2 ? dlopen(arguments[2], RTLD_NOW) : RTLD_DEFAULT;
    return ((int (*)(const char *))dlsym(home, "run_case"))(arguments[1]);
}
