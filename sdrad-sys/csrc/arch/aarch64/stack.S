/* Host: runs work that needs more stack than the calling thread may have. */
#include "asm.h"

/*
 * Calls a function on another stack. Unwinders find their way back.
 *
 * In: x0 = argument, x1 = function, x2 = the top of the stack, aligned to 16.
 */
begin sdrad_call_on_stack
    stp x29, x30, [sp, -16]!
    mov x29, sp
    .cfi_def_cfa x29, 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov sp, x2
    blr x1
    mov sp, x29
    ldp x29, x30, [sp], 16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    ret
finish sdrad_call_on_stack
