/* Host, inside a domain and signal context: the macros that every assembly file starts with. */
#ifndef SDRAD_ARCH_ASM_H
#define SDRAD_ARCH_ASM_H

#include "../../asm.h"
#include "../../layout.h"

/* The gate's trusted state is reached through these two macros alone. */
#define THREAD(field) gs:[THREAD_##field]
#define GATE_PAGE(field) gs:[GATE_PAGE_OFFSET + GATE_PAGE_##field]

/* clang-format off */
.intel_syntax noprefix
.text

.macro begin name
    .p2align 4
    .type \name, @function
    label \name
    .cfi_startproc
.endm

/*
 * Sets PKRU to eax on behalf of host code. The selector says BLOCK whenever a
 * domain runs, so a domain that jumps to the WRPKRU gets no further.
 */
.macro host_wrpkru site
    xor ecx, ecx
    xor edx, edx
label \site
    wrpkru
    cmp byte ptr THREAD(SELECTOR), SELECTOR_ALLOW
    jne sdrad_gate_violation
.endm

/* Clears the registers that still hold the other side's data. In: al = the scrub bits. */
.macro scrub
    .irp reg, ebx, ebp, r12d, r13d, r14d, r15d
    xor \reg, \reg
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    pxor mm\n, mm\n
    .endr
    emms
    test al, SCRUB_AVX
    jz .Lsse\@
    vzeroupper
.Lsse\@:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    xorps xmm\n, xmm\n
    .endr
    test al, SCRUB_AVX512
    jz .Ltiles\@
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vpxord xmm\n, xmm\n, xmm\n
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kxorw k\n, k\n, k\n
    .endr
.Ltiles\@:
    test al, SCRUB_AMX
    jz .Lclear\@
    /* TILERELEASE, which older assemblers do not know. */
    .byte 0xc4, 0xe2, 0x78, 0x49, 0xc0
.Lclear\@:
.endm
/* clang-format on */

#endif
