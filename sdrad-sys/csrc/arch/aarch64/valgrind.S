/* Host: asks valgrind whether it is there, by the client request of its valgrind.h. */
#include "asm.h"

#define RUNNING_ON_VALGRIND 0x1001

/* On a real CPU the rotations and the `orr` do nothing. valgrind puts its answer in x3. */
begin sdrad_is_on_valgrind
    mov x4, RUNNING_ON_VALGRIND
    str x4, [sp, -48]!
    .cfi_adjust_cfa_offset 48
    mov x4, sp
    mov x3, 0
    ror x12, x12, 3
    ror x12, x12, 13
    ror x12, x12, 51
    ror x12, x12, 61
    orr x10, x10, x10
    add sp, sp, 48
    .cfi_adjust_cfa_offset -48
    cmp x3, 0
    cset w0, ne
    ret
finish sdrad_is_on_valgrind
