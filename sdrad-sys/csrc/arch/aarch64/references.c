/* Host: a prefilter for PC-relative addresses. It is C so that it is fast in a debug build too. */
#include "../../sdrad.h"

/*
 * The first ADR or ADRP in from..end that leads to a byte of base..base + size which
 * `marks` has marked, or to the page of any of those bytes.
 */
HIDDEN uintptr_t sdrad_find_reference(uintptr_t from, uintptr_t end, uintptr_t base, size_t size,
                                      const bool *marks)
{
    for (from = (from + 3) & ~(uintptr_t)3; from + sizeof(uint32_t) <= end; from += sizeof(uint32_t)) {
        uint32_t word = *(const uint32_t *)from;
        if ((word & 0x1f000000) != 0x10000000)
            continue;
        intptr_t distance = (int32_t)((word >> 5 << 2 | (word >> 29 & 3)) << 11) >> 11;
        uintptr_t page = (from >> 12) + distance, offset = from + distance - base;
        if (word >> 31 ? page >= base >> 12 && page <= (base + size - 1) >> 12 : offset < size && marks[offset])
            return from;
    }
    return 0;
}
