/* Host: finds where glibc keeps a thread's restartable sequences. */
#include "../../sdrad.h"

/* glibc has them since 2.35. */
extern const ptrdiff_t __rseq_offset __attribute__((weak));
extern const unsigned int __rseq_size __attribute__((weak));

/* src/lib.rs mirrors and documents this struct. */
struct rseq_area {
    uintptr_t address;
    size_t size;
};

HIDDEN struct rseq_area sdrad_rseq_area(void)
{
    if (!&__rseq_size)
        return (struct rseq_area){0};
    return (struct rseq_area){(uintptr_t)__builtin_thread_pointer() + __rseq_offset, __rseq_size};
}
