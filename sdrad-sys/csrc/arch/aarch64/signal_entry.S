/* Signal context, and host for the last: the first instructions of every handler in the process. */
#include "asm.h"

/* In: w0 = signal, x1 = info, x2 = ucontext, sp = the kernel's frame. */
begin sdrad_signal_entry
label sdrad_signal_noted
    mov x4, x29
    mov x5, x30
    /* The stack names the thread. */
    adrp x9, sdrad_runtime
    add x9, x9, :lo12:sdrad_runtime
    ldr x10, [x9, RUNTIME_STACKS]
    ldr x11, [x9, RUNTIME_STACKS_SIZE]
    sub x10, sp, x10
    cmp x10, x11
    b.hs 1f
    lsr x10, x10, STACK_SHIFT
    ldr x3, [x9, RUNTIME_THREADS]
    add x3, x3, x10, lsl THREAD_SHIFT
    b sdrad_signal_dispatch

1:  adrp x3, sdrad_peer
    add x3, x3, :lo12:sdrad_peer
    add x3, x3, PEER_NEXT
    ldar x3, [x3]
    cbz x3, 2f
    ldr x16, [x3, PEER_ENTRY]
    br x16
    /* No copy of the runtime has armed this thread. */
2:  b sdrad_signal_dispatch
finish sdrad_signal_entry

/*
 * Jumps to x4, with the stack on a copy of the kernel's frame.
 *
 * In: as for a `step`, with the frame at x1. x5 and x6 are for x29 and x30.
 */
begin sdrad_signal_move
    mov sp, x1
    mov x29, x5
    mov x30, x6
    mov x16, x4
    br x16
finish sdrad_signal_move

/*
 * Makes a system call for a domain, in a way that a kick cannot miss.
 *
 * In: x0 = the number and six arguments, x1 = the thread's attention flag. Out: as sdrad_syscall.
 */
begin sdrad_syscall_unless
    /* A signal from here up to the SVC continues at the _end label. */
label sdrad_syscall_begin
    ldrb w9, [x1]
    cbnz w9, 1f
    load_call x0
label sdrad_syscall_waiting
    svc 0
label sdrad_syscall_end
    ret
1:  mov x0, SYSCALL_RESTART
    ret
finish sdrad_syscall_unless
