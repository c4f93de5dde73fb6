/* Inside a domain: where an instance starts, and the base frame of each call. */
#include <sys/syscall.h>

#include "asm.h"

/* In .data, because the host fills it in before the instance first runs. */
.data
.p2align 3
label sdrad_instance
    .zero INSTANCE_SIZE
.text

.macro find_instance reg
    adrp \reg, sdrad_instance
    add \reg, \reg, :lo12:sdrad_instance
.endm

/*
 * Stands in for _start, with a main that hands control back.
 *
 * In: sp = argc, argv, envp and auxv, x0 = the interpreter's finaliser.
 */
.weak __libc_csu_init
begin sdrad_instance_start
    .cfi_undefined x30
    /* BTI J: the loader jumps here. */
    hint 36
    mov x29, 0
    find_instance x9
    str x0, [x9, INSTANCE_LOADERS_FINALISER]
    ldr x0, [x9, INSTANCE_MAIN]
    ldr x1, [sp]
    add x2, sp, 8
    /* Before glibc 2.34 this runs the constructors. Since then it is null. */
    adrp x3, :got:__libc_csu_init
    ldr x3, [x3, :got_lo12:__libc_csu_init]
    ldr x10, [x9, INSTANCE_CONSTRUCTOR]
    cmp x10, 0
    csel x3, x10, x3, ne
    mov x4, 0
    ldr x5, [x9, INSTANCE_FINALISE]
    mov x6, sp
    bl __libc_start_main
    udf 0
finish sdrad_instance_start

/*
 * The base frame. Unwinding ends here, so an uncaught C++ exception reaches
 * std::terminate, which prints what().
 *
 * In: x0 = argument, x1 = function.
 */
begin sdrad_instance_call
    .cfi_personality 0x1b, personality
    .cfi_undefined x30
    mov x29, 0
    str x30, [sp, -16]!
    .cfi_adjust_cfa_offset 16
    blr x1
    ldr x30, [sp], 16
    .cfi_adjust_cfa_offset -16
    ret
finish sdrad_instance_call

/*
 * Catches a Rust panic that nothing else does. The monitor takes the backtrace in
 * the search phase, while the stack is still whole, and the call ends once the
 * destructors have run.
 *
 * In: w1 = the actions, x2 = the exception class, which is "MOZ\0RUST" for a panic.
 */
.type personality, @function
personality:
    .cfi_startproc
    hint 34
    ldr x9, =0x54535552005a4f4d
    mov w0, 8 /* _URC_CONTINUE_UNWIND */
    cmp x2, x9
    b.ne 1f
    tbz w1, 0, 2f /* _UA_SEARCH_PHASE */
    mov x8, SYS_SDRAD_SERVICE
    mov x0, SERVICE_UNWINDING
    udf HYPERCALL
    mov w0, 6 /* _URC_HANDLER_FOUND */
1:  ret
2:  find_instance x16
    ldr x16, [x16, INSTANCE_UNWOUND]
    br x16
finish personality

/* Saves or loads what a function must keep, with `stp` or `ldp`. */
.macro each_kept move
    \move x29, x30, [sp]
    \move x19, x20, [sp, 16]
    \move x21, x22, [sp, 32]
    \move x23, x24, [sp, 48]
    \move x25, x26, [sp, 64]
    \move x27, x28, [sp, 80]
    \move d8, d9, [sp, 96]
    \move d10, d11, [sp, 112]
    \move d12, d13, [sp, 128]
    \move d14, d15, [sp, 144]
    \move x10, x11, [sp, 160]
.endm

/*
 * Leaves for the host in the middle of a call.
 *
 * In: x0 = what the host gets. Out: x0 = sdrad_instance_continue's argument.
 */
begin sdrad_instance_yield
    .cfi_undefined x30
    mrs x10, fpcr
    mrs x11, fpsr
    sub sp, sp, 176
    each_kept stp
    find_instance x9
    mov x10, sp
    str x10, [x9, INSTANCE_YIELD_SP]
    ldr x10, [x9, INSTANCE_GATE_SP]
    mov sp, x10
    ldr x30, [sp], 16
    ret
finish sdrad_instance_yield

/* What the host calls, in place of the base frame, to return from a yield. */
begin sdrad_instance_continue
    .cfi_undefined x30
    find_instance x9
    ldr x9, [x9, INSTANCE_YIELD_SP]
    mov sp, x9
    each_kept ldp
    add sp, sp, 176
    msr fpcr, x10
    msr fpsr, x11
    ret
finish sdrad_instance_continue

/* Where a domain's signal handler returns, unless it has a restorer of its own. */
.p2align 4
.type sdrad_instance_restorer, @function
    .cfi_startproc
    .cfi_signal_frame
    .cfi_return_column DWARF_INTERRUPTED
    cfi_signal_frame_at 31, FRAME_REGS
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    cfi_saved_at (64 + \n), 31, (FRAME_RECORDS + 16 + 16 * \n)
    .endr
    /* An unwinder looks one byte before a return address. */
    nop
label sdrad_instance_restorer
    mov x8, SYS_rt_sigreturn
    svc 0
finish sdrad_instance_restorer
