/* Host: the frames that join the stack of a sample to the real one. samples.c builds that stack. */
#include "asm.h"

.macro save_pair first, second, at
    stp \first, \second, [sp, \at]
    .cfi_offset \first, \at - 96
    .cfi_offset \second, \at - 88
.endm

/*
 * Calls x2 with its frame pointer as the third argument. A sample's outermost frame
 * returns here, and an unwinder then recovers all of the caller's registers from x29.
 */
begin sdrad_domain_call
    sub sp, sp, 96
    .cfi_def_cfa_offset 96
    save_pair x29, x30, 0
    save_pair x19, x20, 16
    save_pair x21, x22, 32
    save_pair x23, x24, 48
    save_pair x25, x26, 64
    save_pair x27, x28, 80
    mov x29, sp
    .cfi_def_cfa_register x29
    mov x9, x2
    mov x2, x29
    blr x9
label sdrad_domain_called
    ldp x29, x30, [sp], 96
    .cfi_def_cfa sp, 0
    .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    .cfi_restore \n
    .endr
    ret
finish sdrad_domain_call

/* Never runs. It stands for a frame that the host has no code for, or may not see. */
.type sdrad_unnamed_domain_code, @function
label sdrad_unnamed_domain_code
    .cfi_startproc
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    udf 0
finish sdrad_unnamed_domain_code

/*
 * Calls a handler. To an unwinder this is a signal frame, whose caller is the ucontext.
 *
 * In: w0 = signal, x1 = info, x2 = ucontext, x3 = the handler.
 */
begin sdrad_sample_signal
    .cfi_signal_frame
    .cfi_return_column DWARF_INTERRUPTED
    .cfi_register DWARF_INTERRUPTED, x30
    stp x19, x30, [sp, -16]!
    .cfi_remember_state
    mov x19, x2
    cfi_signal_frame_at 19, (FRAME_REGS - FRAME_UCONTEXT)
    blr x3
    ldp x19, x30, [sp], 16
    .cfi_restore_state
    ret
finish sdrad_sample_signal
