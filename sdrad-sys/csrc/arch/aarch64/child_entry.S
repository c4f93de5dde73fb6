/*
 * Inside a domain: the parts of the child process that child.c cannot say in C.
 *
 * From sdrad_child_allowed to its _end lie the only SVCs that are not trapped.
 */
#include <asm/errno.h>
#include <sys/syscall.h>

#include "asm.h"

#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define PR_SET_SECCOMP 22
#define SECCOMP_MODE_FILTER 2

.macro system_call number
    mov x8, \number
    svc 0
.endm

.p2align 4
label sdrad_child_allowed

/* In: x0 = the number and six arguments. Out: x0 = the kernel's result. */
begin sdrad_child_syscall
    load_call x0
    svc 0
    ret
finish sdrad_child_syscall

/* The same. A kick that finds the thread at the SVC ends the call. */
begin sdrad_child_wait
    load_call x0
label sdrad_child_waiting
    svc 0
    ret
finish sdrad_child_wait

/* In: x0 = a signal frame, x1 = the thread pointer. Every signal is blocked. */
begin sdrad_child_resume
    .cfi_undefined x30
    msr tpidr_el0, x1
    mov sp, x0
label sdrad_child_restorer
    system_call SYS_rt_sigreturn
    udf 0
finish sdrad_child_resume

/*
 * A servant: a thread that makes the system calls in its `Orders`, up to the
 * first that fails. The domain shares its memory, so it reads nothing but that
 * page, which is read-only here. It has no stack, and blocks all signals.
 *
 * A `clone` whose sixth argument is another page of orders starts a servant.
 * Any other starts a thread for the domain, under the orders' filter.
 *
 * In: x0 = the orders. x19 keeps them, w20 is the last one's number, x21 the
 * next call, w22 the count of those left, and x23 the last result.
 */
begin sdrad_child_serve
    .cfi_undefined x30
    /* Nothing of the host's may reach a domain through a register. */
    .irp n, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    mov x\n, 0
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movi v\n\().2d, 0
    .endr
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    movi v\n\().2d, 0
    .endr
    msr tpidr_el0, xzr
    mov x19, x0
    b .Llook

.Lwait:
    add x0, x19, ORDERS_NUMBER
    mov x1, FUTEX_WAIT
    mov w2, w20
    /* No signal comes at the death of a host that has given up its privileges. */
    add x3, x19, ORDERS_PATIENCE
    ldr w9, [x19, ORDERS_HOST]
    cmp w9, 0
    csel x3, x3, xzr, ne
    system_call SYS_futex
    cmn x0, ETIMEDOUT
    b.ne .Llook
    system_call SYS_getppid
    cmp w0, w9
    b.ne .Ldie
.Llook:
    /* The host stores the number last, and this load comes before those of the calls. */
    add x9, x19, ORDERS_NUMBER
    ldar w9, [x9]
    cmp w9, w20
    b.eq .Lwait
    mov w20, w9
    add x21, x19, ORDERS_CALLS
    ldr w22, [x19, ORDERS_COUNT]
.Lnext:
    load_call x21
    svc 0
    mov x23, x0
    cmp x8, SYS_clone
    b.ne 1f
    cbz x0, .Lborn
1:  add x21, x21, 7 * 8
    cmn x0, RECEIPT_BIAS
    b.hi 2f
    subs w22, w22, 1
    b.ne .Lnext

    /* The domain can forge the reply, but cannot move a file's offset. */
2:  ldr w0, [x19, ORDERS_RECEIPT]
    ldr x24, [x19, ORDERS_REPLY]
    tbnz w0, 31, 3f
    add x1, x23, x20, lsl RECEIPT_SHIFT
    add x1, x1, RECEIPT_BIAS
    mov x2, 0
    system_call SYS_lseek
3:  str x23, [x24, CHANNEL_RESULT]
    add x0, x24, CHANNEL_TURN
4:  ldaxr w9, [x0]
    stlxr w10, wzr, [x0]
    cbnz w10, 4b
    tst w9, TURN_ASLEEP
    b.eq .Llook
    mov x1, FUTEX_WAKE
    mov x2, 1
    system_call SYS_futex
    b .Llook

.Lborn:
    mov x0, x5
    cbnz x0, sdrad_child_serve
    ldr x2, [x19, ORDERS_FILTER]
    cbz x2, 5f
    mov x0, PR_SET_SECCOMP
    mov x1, SECCOMP_MODE_FILTER
    system_call SYS_prctl
    cbnz x0, .Ldie
5:  bl sdrad_child_thread
.Ldie:
    mov x0, 1
    system_call SYS_exit_group
    udf 0
finish sdrad_child_serve
label sdrad_child_allowed_end

/* Stands in for the gate. It calls x16, and then stops with CHILD_RETURNED. */
begin sdrad_child_enter
    .cfi_undefined x30
    blr x16
label sdrad_child_returned
    udf 0
finish sdrad_child_enter
