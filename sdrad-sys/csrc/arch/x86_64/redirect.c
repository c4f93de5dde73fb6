/*
 * Host and signal context: the table of host instructions that moved to a detour
 * and left no room for a jump. An invalid opcode replaces each.
 */
#include "../../sdrad.h"

#include <stdatomic.h>

#define MOST 1024

static struct {
    uintptr_t from, to;
} redirects[MOST];
static atomic_size_t count;

/* The caller keeps other writers out. Returns false if the table is full. */
HIDDEN bool sdrad_redirect_add(uintptr_t from, uintptr_t to)
{
    /* A library that is loaded again tends to get its old address, and no thread runs it yet. */
    for (size_t index = 0; index < count; index++) {
        if (redirects[index].from == from) {
            redirects[index].to = to;
            return true;
        }
    }
    if (count == MOST)
        return false;
    redirects[count].from = from;
    redirects[count].to = to;
    count++;
    common()->has_redirects = true;
    return true;
}

/* Where a thread that got SIGILL at `ip` continues, or 0. Other code may have been loaded there. */
uintptr_t sdrad_redirect(uintptr_t ip)
{
    for (size_t index = count; index-- > 0;)
        if (redirects[index].from == ip)
            return *(const uint8_t *)ip == INVALID_OPCODE ? redirects[index].to : 0;
    return 0;
}
