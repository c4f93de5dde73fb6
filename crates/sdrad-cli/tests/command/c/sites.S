/* One site of each class, and of each instruction. */
.intel_syntax noprefix

.macro function name, body:vararg
    .globl \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
    .fill 8, 1, 0x90
    .byte \body
    .fill 8, 1, 0x90
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

.text
    function sets_keys, 0x0f, 0x01, 0xef
    function restores, 0x0f, 0xae, 0x2f
    function moves_gs, 0xf3, 0x48, 0x0f, 0xae, 0xdf
    /* mov eax, 0xef010f */
    function _ZN5codec6decodeEi, 0xb8, 0x0f, 0x01, 0xef, 0x00
    /* rol eax, 15; add edi, ebp */
    function _ZN4hash5round17h0123456789abcdefE, 0xc1, 0xc0, 0x0f, 0x01, 0xef

/* Data that shares its page with code. */
    .type table, @object
table:
    .fill 16, 1, 0x06
    .byte 0x0f, 0x01, 0xef
    .fill 16, 1, 0x06
    .size table, . - table

.section .note.GNU-stack, "", @progbits
