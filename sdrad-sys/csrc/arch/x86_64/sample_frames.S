/* Host: the frames that join the stack of a sample to the real one. samples.c builds that stack. */
#include "asm.h"

/*
 * Calls rdx with its frame pointer as the third argument. A sample's outermost frame
 * returns here, and an unwinder then recovers all of the caller's registers from rbp.
 */
begin sdrad_domain_call
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .set slot, -16
    .irp reg, rbx, r12, r13, r14, r15
    push \reg
    .set slot, slot - 8
    .cfi_offset \reg, slot
    .endr
    push rax
    mov rax, rdx
    mov rdx, rbp
    call rax
label sdrad_domain_called
    leave
    .cfi_def_cfa rsp, 8
    ret
finish sdrad_domain_call

/* Never runs. It stands for a frame that the host has no code for, or may not see. */
begin sdrad_unnamed_domain_code
    nop
    ud2
finish sdrad_unnamed_domain_code

/* Says that DWARF register `reg` is at `offset` in the ucontext that the top of the stack names. */
.macro cfi_in_ucontext reg, offset
    /* DW_CFA_expression: DW_OP_breg7 0, DW_OP_deref, DW_OP_const1u offset, DW_OP_plus */
    .cfi_escape 0x10, \reg, 6, 0x77, 0, 0x06, 0x08, \offset, 0x22
.endm

/*
 * Calls a handler. To an unwinder this is a signal frame, whose caller is the ucontext.
 *
 * In: edi = signal, rsi = info, rdx = ucontext, rcx = the handler.
 */
begin sdrad_sample_signal
    .cfi_signal_frame
    push rdx
    .cfi_remember_state
    /* DW_CFA_def_cfa_expression: as above, for rsp, and then DW_OP_deref */
    .cfi_escape 0x0f, 7, 0x77, 0, 0x06, 0x08, 160, 0x22, 0x06
    cfi_in_ucontext 6, 120
    cfi_in_ucontext 16, 168
    call rcx
    pop rdx
    .cfi_restore_state
    ret
finish sdrad_sample_signal
