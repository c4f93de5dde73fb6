/*
 * Signal context: the first instructions of every handler in the process.
 *
 * The kernel starts a handler with only key 0 open and leaves FS and GS as the
 * interrupted code had them. The runtime's signal stacks carry another key, so
 * nothing here touches the stack before the WRPKRU.
 */
#include "asm.h"

/* In: edi = signal, rsi = info, rdx = ucontext, rsp = the kernel's frame. */
begin sdrad_signal_entry
    /* The stack names the thread. GS cannot: new threads inherit it. */
    mov r10, rsp
    sub r10, [rip + sdrad_runtime + RUNTIME_STACKS]
    cmp r10, [rip + sdrad_runtime + RUNTIME_STACKS_SIZE]
    jb 4f
    mov r10, [rip + sdrad_peer + PEER_NEXT]
    test r10, r10
    jz 2f
    jmp [r10 + PEER_ENTRY]
4:  shr r10, STACK_SHIFT
    shl r10, THREAD_SHIFT
    add r10, [rip + sdrad_runtime + RUNTIME_THREADS]

    /* The frame has a copy of these. A second signal, or C code, would leak a private domain's. */
    .irp reg, eax, ecx, ebx, ebp, r9d, r11d, r12d, r13d, r14d, r15d
    xor \reg, \reg
    .endr

    /* A domain that jumps here faults on this store, or fails the check below. */
    movzx r8d, byte ptr [r10 + THREAD_SELECTOR]
    or [r10 + THREAD_STOPPING], r8b
    mov byte ptr [r10 + THREAD_SELECTOR], SELECTOR_ALLOW
label sdrad_signal_noted

    cmp dword ptr [rip + sdrad_runtime + RUNTIME_KEEP_MASK], NO_KEYS
    je 3f

    /* Loading a selector into GS clears its base. */
    rdgsbase rax
    cmp rax, r10
    je 1f
    /* A system call would be fatal if the selector is the gate page's. A domain faults on the store. */
label sdrad_site_base
    wrgsbase r10
    mov byte ptr [rip + sdrad_runtime + RUNTIME_PROOF], 0

1:  mov r11, rdx
    xor ecx, ecx
    rdpkru
    and eax, [rip + sdrad_runtime + RUNTIME_KEEP_MASK]
    host_wrpkru sdrad_site_signal
    mov byte ptr GATE_PAGE(SELECTOR), SELECTOR_ALLOW
    mov rdx, r11
3:  mov rcx, r10

    /* The kernel clears the direction flag, but not the alignment check. */
    push FLAGS_INITIAL
    .cfi_adjust_cfa_offset 8
    popfq
    .cfi_adjust_cfa_offset -8
    jmp sdrad_signal_dispatch

    /* No copy of the runtime has armed this thread. */
2:  xor ecx, ecx
    xor r8d, r8d
    jmp sdrad_signal_dispatch
finish sdrad_signal_entry

/*
 * Jumps to r9, with the stack on a copy of the kernel's frame.
 *
 * In: as for a `step`. The frame starts 8 bytes below the ucontext.
 */
begin sdrad_signal_move
    lea rsp, [rdx - 8]
    jmp r9
finish sdrad_signal_move

/* The last step of stopping a domain. */
begin sdrad_signal_leave
    mov byte ptr THREAD(STOPPING), 0
    jmp sdrad_gate_exit
label sdrad_signal_leave_end
finish sdrad_signal_leave
