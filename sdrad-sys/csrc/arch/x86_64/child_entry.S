/*
 * Inside a domain: the parts of the child process that child.c cannot say in C.
 *
 * From sdrad_child_allowed to its _end lie the only SYSCALLs that are not trapped.
 */
#include <asm/errno.h>
#include <sys/syscall.h>

#include "asm.h"
#include "cache_checks.inc"

#define CHANNEL(field) gs:[CHANNEL_GS_OFFSET + CHANNEL_##field]
#define SAVED(reg) gs:[CHANNEL_GS_OFFSET + CHANNEL_REGS + CONTEXT_##reg]
#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define PR_SET_SECCOMP 22
#define SECCOMP_MODE_FILTER 2

/* Loads the system call that `from` points to. */
.macro load_call from
    mov rax, [\from]
    mov rsi, [\from + 16]
    mov rdx, [\from + 24]
    mov r10, [\from + 32]
    mov r8, [\from + 40]
    mov r9, [\from + 48]
    mov rdi, [\from + 8]
.endm

.p2align 4
label sdrad_child_allowed

/* In: rdi = the number and six arguments. Out: rax = the kernel's result. */
begin sdrad_child_syscall
    load_call rdi
    xor ecx, ecx
1:  syscall
label sdrad_child_made
    ret

/* Returns from the signal handler. */
label sdrad_child_restorer
    mov eax, SYS_rt_sigreturn
    jmp 1b
finish sdrad_child_syscall

/*
 * A servant: a thread that makes the system calls in its `Orders`, up to the
 * first that fails. The domain shares its memory, so it reads nothing but that
 * page, which is read-only here. It has no stack, and blocks all signals.
 *
 * A `clone` whose sixth argument is another page of orders starts a servant.
 * Any other starts a thread for the domain, under the orders' filter.
 *
 * In: rdi = the orders. r12 keeps them, r13d is the last one's number, r14 the
 * next call, r15d the count of those left, and rbx the last result.
 */
begin sdrad_child_serve
    .cfi_undefined rip
    mov r12, rdi
    mov al, [r12 + ORDERS_SCRUB]
    scrub
    mov r12, rdi
    jmp .Llook

.Lwait:
    lea rdi, [r12 + ORDERS_NUMBER]
    mov esi, FUTEX_WAIT
    mov edx, r13d
    /* No signal comes at the death of a host that has given up its privileges. */
    xor r10d, r10d
    lea rax, [r12 + ORDERS_PATIENCE]
    cmp dword ptr [r12 + ORDERS_HOST], 0
    cmovne r10, rax
    mov eax, SYS_futex
    syscall
    cmp eax, -ETIMEDOUT
    jne .Llook
    mov eax, SYS_getppid
    syscall
    cmp eax, [r12 + ORDERS_HOST]
    jne .Ldie
.Llook:
    mov eax, [r12 + ORDERS_NUMBER]
    cmp eax, r13d
    je .Lwait
    mov r13d, eax
    lea r14, [r12 + ORDERS_CALLS]
    mov r15d, [r12 + ORDERS_COUNT]
.Lnext:
    load_call r14
    mov rbp, rax
    syscall
    mov rbx, rax
    cmp rbp, SYS_clone
    jne 1f
    test rax, rax
    jz .Lborn
1:  add r14, 7 * 8
    cmp rax, -RECEIPT_BIAS
    ja 2f
    dec r15d
    jnz .Lnext

    /* The domain can forge the reply, but cannot move a file's offset. */
2:  mov edi, [r12 + ORDERS_RECEIPT]
    test edi, edi
    js 3f
    mov esi, r13d
    shl rsi, RECEIPT_SHIFT
    lea rsi, [rsi + rbx + RECEIPT_BIAS]
    xor edx, edx
    mov eax, SYS_lseek
    syscall
3:  mov rdi, [r12 + ORDERS_REPLY]
    mov [rdi + CHANNEL_RESULT], rbx
    xor eax, eax
    xchg [rdi + CHANNEL_TURN], eax
    test al, TURN_ASLEEP
    jz .Llook
    mov esi, FUTEX_WAKE
    mov edx, 1
    mov eax, SYS_futex
    syscall
    jmp .Llook

.Lborn:
    mov rdi, r9
    test rdi, rdi
    jnz sdrad_child_serve
    mov rdx, [r12 + ORDERS_FILTER]
    test rdx, rdx
    jz 4f
    mov edi, PR_SET_SECCOMP
    mov esi, SECCOMP_MODE_FILTER
    mov eax, SYS_prctl
    syscall
    test rax, rax
    jnz .Ldie
4:  call sdrad_child_thread
.Ldie:
    mov edi, 1
    mov eax, SYS_exit_group
    syscall
finish sdrad_child_serve

/*
 * Where the patched call sites of the instance's libc lead. It makes a call that
 * the monitor has approved, and sends any other back to its SYSCALL, which traps.
 * Nothing rests on these checks but the call's meaning: the kernel finds only the
 * instance's memory here, and the descriptors that the monitor has granted.
 *
 * In: as for SYSCALL, and rcx = the address after that instruction.
 */
begin sdrad_child_patched_call
    .cfi_undefined rip
    mov CHANNEL(RETURN), rcx
    mov CHANNEL(NUMBER), rax
    mov SAVED(RDX), rdx
label sdrad_child_patched_saved
    cmp rax, CACHE_NUMBERS
    jae sdrad_child_patched_refused
    mov r11, rax
    movzx edx, byte ptr gs:[CHANNEL_GS_OFFSET + CHANNEL_KINDS + r11]
    mov rax, CHANNEL(SELF)
    add rax, CHANNEL_REGS
    cache_checks sdrad_child_patched_refused
    mov rdx, SAVED(RDX)
    mov rax, r11
    /* Only SYSCALL itself makes rcx nonzero. */
    xor ecx, ecx
label sdrad_child_patched_syscall
    syscall
label sdrad_child_patched_made
    inc qword ptr CHANNEL(CALLS)
    jmp CHANNEL(RETURN)
label sdrad_child_patched_refused
    mov rdx, SAVED(RDX)
    mov rax, CHANNEL(NUMBER)
    mov rcx, CHANNEL(RETURN)
    sub rcx, 2
    jmp rcx
finish sdrad_child_patched_call
label sdrad_child_allowed_end

/* The signal handler. The kernel does not clear the alignment check for it. */
begin sdrad_child_signal
    push FLAGS_INITIAL
    .cfi_adjust_cfa_offset 8
    popfq
    .cfi_adjust_cfa_offset -8
    jmp sdrad_child_stop
finish sdrad_child_signal

/* Stands in for the gate. It starts the call that the channel's registers describe. */
begin sdrad_child_start
    .cfi_undefined rip
    mov dword ptr [rsp - 4], MXCSR_INITIAL
    ldmxcsr [rsp - 4]
    fninit
    mov rdi, SAVED(RDI)
    mov rsi, SAVED(RSI)
    mov r11, SAVED(R11)
    mov rsp, SAVED(RSP)
label sdrad_child_enter
    call r11
label sdrad_child_returned
    mov rsp, CHANNEL(SELF)
    add rsp, CHILD_SLOT
    push FLAGS_INITIAL
    popfq
    mov rdi, rax
    call sdrad_child_idle

/* Only a return from a signal handler can load every register. */
label sdrad_child_load
    ud2
finish sdrad_child_start
