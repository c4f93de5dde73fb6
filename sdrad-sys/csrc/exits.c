/*
 * Host and inside a domain: notes whether the executable has anything to run at
 * exit. Most have nothing, and their domains then end without calling `exit`.
 */
#include "sdrad.h"

#include <link.h>

HIDDEN bool sdrad_has_exit_handlers;
bool sdrad_ignores_exit_handlers;

#ifdef SDRAD_STATIC
/* A statically linked libc cannot be interposed, so assume that there are handlers. */
HIDDEN void sdrad_exits_inspect(void)
{
    sdrad_has_exit_handlers = true;
}
#else
#pragma weak _DYNAMIC

/* The first finaliser is the C runtime's own. A C program may link libc statically all the same. */
HIDDEN void sdrad_exits_inspect(void)
{
    bool is_static = true;
    for (const ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++) {
        is_static &= entry->d_tag != DT_NEEDED;
        if (entry->d_tag == DT_FINI_ARRAYSZ && entry->d_un.d_val > sizeof(void *))
            sdrad_has_exit_handlers = true;
    }
    sdrad_has_exit_handlers |= is_static;
}

/*
 * These wrappers are hidden, so only the executable's own calls reach them.
 * Whether a library registers handlers is read from its imports.
 */
#define NOTED(name)                                                                      \
    __attribute__((weak)) HIDDEN int name(void *function, void *data, void *object)      \
    {                                                                                    \
        static void *_Atomic next;                                                       \
        int (*real)(void *, void *, void *) = sdrad_next_definition(&next, #name, NULL); \
        if (sdrad_ignores_exit_handlers)                                                 \
            return 0;                                                                    \
        sdrad_has_exit_handlers = true;                                                  \
        return real ? real(function, data, object) : -1;                                 \
    }

NOTED(__cxa_atexit)
NOTED(__cxa_thread_atexit_impl)
NOTED(on_exit)
#endif
