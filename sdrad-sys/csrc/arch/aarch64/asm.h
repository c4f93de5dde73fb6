/* Host, inside a domain and signal context: the macros that every assembly file starts with. */
#ifndef SDRAD_ARCH_ASM_H
#define SDRAD_ARCH_ASM_H

#include "../../asm.h"
#include "../../layout.h"

/* The column in which unwinders keep the address at which a signal came. */
#define DWARF_INTERRUPTED 96

/* clang-format off */
/* Says that this file suits BTI and signed return addresses. One without it turns both off for the program. */
.section .note.gnu.property, "a"
.balign 8
.long 4, 16, 5
.asciz "GNU"
.long 0xc0000000, 4, 3, 0

.text

.macro begin name
    .p2align 4
    .type \name, @function
    label \name
    .cfi_startproc
    /* BTI C, which older assemblers do not know. */
    hint 34
.endm

/* Loads the number and six arguments that `from` points to. It may be x0. */
.macro load_call from
    ldr x8, [\from]
    ldp x4, x5, [\from, 40]
    ldp x2, x3, [\from, 24]
    ldp x0, x1, [\from, 8]
.endm

/* Says that DWARF register `reg` is saved `offset` bytes, under 8192, above register `base`. */
.macro cfi_saved_at reg, base, offset
    /* DW_CFA_expression: DW_OP_breg */
    .cfi_escape 0x10, \reg, 3, 0x70 + \base, (\offset) & 0x7f | 0x80, (\offset) >> 7
.endm

/* Describes a signal frame, whose saved registers start `offset` bytes above register `base`. */
.macro cfi_signal_frame_at base, offset
    /* DW_CFA_def_cfa_expression: DW_OP_breg, DW_OP_deref */
    .cfi_escape 0x0f, 4, 0x70 + \base, (\offset + 248) & 0x7f | 0x80, (\offset + 248) >> 7, 0x06
    .set .Lreg, 0
    .rept 31
    cfi_saved_at .Lreg, \base, (\offset + 8 * .Lreg)
    .set .Lreg, .Lreg + 1
    .endr
    cfi_saved_at DWARF_INTERRUPTED, \base, (\offset + 256)
.endm
/* clang-format on */

#endif
