/* A plug-in that keeps a running total of "name=number" entries. */

#include <stdlib.h>
#include <string.h>

static long total;

long plugin_add(const char *entry)
{
    /* The bug: strchr gives NULL for an entry without '='. */
    total += strtol(strchr(entry, '=') + 1, NULL, 10);
    return total;
}
