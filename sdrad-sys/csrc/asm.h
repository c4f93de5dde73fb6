/* Host, inside a domain and signal context: the assembler's macros that suit any CPU. */
#ifndef SDRAD_ASM_H
#define SDRAD_ASM_H

/* clang-format off */
.section .note.GNU-stack, "", @progbits

.macro label name
    .globl \name
    .hidden \name
\name:
.endm

.macro finish name
    .cfi_endproc
    .size \name, . - \name
.endm

#endif
