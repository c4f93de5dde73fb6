/* Inside a domain: starts what the loader has taken for the executable, if the runtime is in a library. */
#include "sdrad.h"

#include <dlfcn.h>
#include <link.h>

HIDDEN extern const char sdrad_instance[];

typedef void constructor(int, char **, char **);

#ifdef SDRAD_STATIC
/* A static program is no library, and has no loader to ask. */
HIDDEN void sdrad_library_start(void)
{
    __builtin_trap();
}
#else
/* Gives the library its own name, as `dladdr` and `dlopen` know it in the host. */
static void take_name(struct link_map *own)
{
    char *path = *(char *const *)(sdrad_instance + INSTANCE_LIBRARY_PATH);
    if (!path)
        return;
    /* The loader works out the folder of an executable only while that has no name. */
    dlopen("$ORIGIN/.", RTLD_LAZY | RTLD_NOLOAD);
    dlerror();
    own->l_name = path;
}

/* libc calls this in place of the executable's constructors. */
HIDDEN void sdrad_library_start(int count, char **arguments, char **variables)
{
    struct link_map *own = _r_debug.r_map;
    uintptr_t first = 0, array = 0, size = 0;
    take_name(own);
    for (const ElfW(Dyn) *entry = own->l_ld; entry->d_tag != DT_NULL; entry++) {
        first = entry->d_tag == DT_INIT ? entry->d_un.d_ptr : first;
        array = entry->d_tag == DT_INIT_ARRAY ? entry->d_un.d_ptr : array;
        size = entry->d_tag == DT_INIT_ARRAYSZ ? entry->d_un.d_val : size;
    }
    if (first)
        ((constructor *)(own->l_addr + first))(count, arguments, variables);
    for (uintptr_t offset = 0; offset < size; offset += sizeof(constructor *))
        (*(constructor **)(own->l_addr + array + offset))(count, arguments, variables);
}
#endif
