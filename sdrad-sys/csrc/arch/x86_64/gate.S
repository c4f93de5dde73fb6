/*
 * Host and inside a domain: the gate, which switches the stack, FS base and PKRU.
 *
 *   host            |  sdrad_gate_enter        sdrad_gate_resume            caller or monitor
 *                   |        |                        |                            ^
 *   ----------------|--------v------------------------v----------------------------|----------
 *   WRPKRU          |  [1] entering            [2] resuming <---------.     [3] exit <-- signal
 *                   |        |                        |               |            ^     handler
 *   ----------------|--------v------------------------v---------------|------------|----------
 *   domain          |  [4] the domain's code ------------- returns ---|------------'
 *                   |        | a patched system call                  |
 *   ----------------|--------v----------------------------------------|-----------------------
 *   WRPKRU          |  [5] calling                                    |
 *   ----------------|--------v----------------------------------------|-----------------------
 *   host            |  [6] save and check --approved--> [7] cached ---'
 *                   |        '--> monitor                     '--> monitor
 *
 * The states are stretches of code, most of them from a label sdrad_gate_NAME
 * to sdrad_gate_NAME_end. signal.c tells them apart by the interrupted address.
 * To stop a domain is to save its registers in the context, and leave by [3].
 * A fault does that. Any other signal does this:
 *
 *   [1]  Stops it. It resumes at the label, since its key may have changed.
 *   [2]  Stops it, whatever the selector says. The context stays as it is.
 *   [3]  Stops it. It resumes at the label.
 *   [4]  Stops it. It resumes where it was.
 *   [5]  Stops it. It resumes at the label, with its own rsp.
 *   [6]  As in any host code: a kick sets ATTENTION, which [1], [2] and [7] test.
 *   [7]  As [6]. Unless the call has returned, the monitor then makes it.
 *
 * [6] ends, and [7] lies, in syscall_cache.inc.
 *
 *     host stack                 domain stack
 *     | return address |         | ...             |
 *     | rbp            |         | return address  | <- entry.stack - 8
 *     | rbx, r12..r15  |         | base frame      |
 *     | MXCSR, x87 CW  | <- HOST_SP
 *
 * Every way out of a domain ends at sdrad_gate_exit, which returns to the
 * caller of sdrad_gate_enter or sdrad_gate_resume. The monitor therefore runs
 * as ordinary host code, and may enter the gate again from there.
 *
 * A domain can jump to any byte of this file. So each instruction that changes
 * PKRU is followed by a test against the thread's block, which a domain can
 * neither write nor move. In an instance's copy of this code, those
 * instructions are overwritten.
 */
#include <sys/syscall.h>

#include "asm.h"
#include "cache_checks.inc"

.macro save_register reg
    push \reg
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \reg, 0
.endm

.macro restore_register reg
    pop \reg
    .cfi_adjust_cfa_offset -8
    .cfi_restore \reg
.endm

/* Describes the frame that leave_host builds. */
.macro host_frame_cfi
    .cfi_def_cfa rsp, 64
    .cfi_offset rip, -8
    .cfi_offset rbp, -16
    .cfi_offset rbx, -24
    .cfi_offset r12, -32
    .cfi_offset r13, -40
    .cfi_offset r14, -48
    .cfi_offset r15, -56
.endm

/* In: rdi = context, esi = the domain's PKRU. Out: ecx = edx = 0. */
.macro leave_host
    save_register rbp
    mov rbp, rsp
    save_register rbx
    save_register r12
    save_register r13
    save_register r14
    save_register r15
    sub rsp, 8
    .cfi_adjust_cfa_offset 8
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    mov THREAD(CONTEXT), rdi
    mov THREAD(HOST_SP), rsp
    xor ecx, ecx
    rdpkru
    mov r11d, eax
    and eax, [rip + sdrad_runtime + RUNTIME_KEEP_MASK]
    cmp eax, r11d
    je .Lopen\@
    call sdrad_open_keys
.Lopen\@:
    mov GATE_PAGE(HOST_PKRU), eax
    mov GATE_PAGE(DOMAIN_PKRU), esi
    movzx eax, byte ptr [rdi + CONTEXT_SCRUB]
    mov GATE_PAGE(SCRUB), al
    test al, SCRUB_ON_ENTRY
    jz .Lscrubbed\@
    call scrub_entry
.Lscrubbed\@:
.endm

/* In: eax = the domain's PKRU, ecx = edx = 0. */
.macro domain_wrpkru site
label \site
    wrpkru
    cmp eax, GATE_PAGE(DOMAIN_PKRU)
    jne sdrad_gate_violation
.endm

/* From here to sdrad_gate_code_end is `gate_range()`: the host's code that every domain runs. */
.p2align 4
label sdrad_gate_code

/*
 * Calls a function in a domain. This leaves the gate page's selector alone, so a domain
 * that cannot read key 0 is instead resumed at sdrad_gate_entering_end.
 *
 * In:  rdi = context, esi = PKRU, rdx = entry, rcx = function, r8 = argument.
 * Out: rax = what the function returned, unless context->signal was set.
 */
begin sdrad_gate_enter
    mov r9, rdx
    mov r10, rcx
    leave_host
    mov rsi, r10
    mov rdi, r8
    mov r8, [r9 + ENTRY_THREAD_POINTER]
    mov r10, [r9 + ENTRY_STACK]
    mov r11, [r9 + ENTRY_CALL]
    xor r9d, r9d
    wrfsbase r8
    /* From here a signal may save the registers and resume them as a domain. */
    mov byte ptr THREAD(SELECTOR), SELECTOR_BLOCK
    /* The key may change meanwhile, so a signal starts this stretch again. */
label sdrad_gate_entering
    cmp byte ptr THREAD(ATTENTION), 0
    jne sdrad_gate_entering_attention
    mov eax, GATE_PAGE(DOMAIN_PKRU)
    mov rsp, r10
    /* No unwinder may walk from a domain's frames into the host's. */
    .cfi_undefined rip
    domain_wrpkru sdrad_site_enter
label sdrad_gate_entering_end
    call r11
    mov r8, rax
    test byte ptr GATE_PAGE(SCRUB), SCRUB_ON_EXIT
    jnz 3f

    /* A signal between here and the _end label starts this stretch again. */
label sdrad_gate_exit
    mov eax, GATE_PAGE(HOST_PKRU)
    xor ecx, ecx
    xor edx, edx
label sdrad_site_exit
    wrpkru
    cmp eax, GATE_PAGE(HOST_PKRU)
    jne sdrad_gate_violation
    mov rsp, THREAD(HOST_SP)
    host_frame_cfi
    mov byte ptr THREAD(SELECTOR), SELECTOR_ALLOW
label sdrad_gate_exit_end
    mov rax, THREAD(HOST_FS)
.Lrestore_fs:
    wrfsbase rax

    ldmxcsr [rsp]
    /* For the flags and the x87 control word, reading is much cheaper than loading. */
    fnstcw [rsp - 12]
    pushfq
    .cfi_adjust_cfa_offset 8
    pop rcx
    .cfi_adjust_cfa_offset -8
    and ecx, FLAGS_HOST_CLEAR
    movzx eax, word ptr [rsp - 12]
    movzx edx, word ptr [rsp + 4]
    /* With an exception unmasked, one may be pending, so that counts as a change. */
    or edx, X87_EXCEPTION_MASKS
    xor eax, edx
    or ecx, eax
    xor dx, [rsp + 4]
    or ecx, edx
    jnz 2f
1:  .cfi_remember_state
    /* Empties the x87 stack. */
    emms
    mov rax, r8
    add rsp, 8
    .cfi_adjust_cfa_offset -8
    restore_register r15
    restore_register r14
    restore_register r13
    restore_register r12
    restore_register rbx
    restore_register rbp
    ret

2:  .cfi_restore_state
    fninit
    fldcw [rsp + 4]
    push FLAGS_INITIAL
    .cfi_adjust_cfa_offset 8
    popfq
    .cfi_adjust_cfa_offset -8
    jmp 1b

    /* Clears a private domain's registers while it counts as running, so no handler sees them. */
3:  .cfi_undefined rip
    movzx eax, byte ptr GATE_PAGE(SCRUB)
    scrub
    .irp reg, esi, edi, r9d, r10d, r11d
    xor \reg, \reg
    .endr
    jmp sdrad_gate_exit

    /* A kick arrived after the caller last checked for one. */
label sdrad_gate_entering_attention
    ud2
finish sdrad_gate_enter

/* No address of a domain's has this bit. In rcx it marks a call from sdrad_gate_raw_call. */
#define RAW_BIT 47

/* From here to sdrad_patched_call_code_end is `patched_call_range()`. */
.p2align 4
label sdrad_patched_call_code

/*
 * Stops the domain as a trapped system call would, but with no signal. The
 * patched call sites of an instance's libc come here.
 *
 * In: as for SYSCALL, and rcx = the address after that instruction.
 */
begin sdrad_gate_patched_call
    .cfi_def_cfa rsp, 0
    .cfi_register rip, rcx
    cmp rax, 1 << 16
    jae 3f
.Lpack:
    /* WRPKRU ignores the high halves of rcx and rdx, so rax and rcx are kept there. */
    mov r11, rdx
    shl rax, 48
    .cfi_undefined rip
    or rcx, rax
    mov rdx, rcx
    shl rcx, 32
    shr rdx, 32
    shl rdx, 32

    /* A signal between here and the _end label starts this stretch again. */
label sdrad_gate_calling
    mov eax, GATE_PAGE(HOST_PKRU)
label sdrad_site_patched_call
    wrpkru
    cmp eax, GATE_PAGE(HOST_PKRU)
    jne sdrad_gate_violation
    mov rax, rsp
    mov rsp, THREAD(HOST_SP)
label sdrad_gate_calling_switched
    host_frame_cfi
    mov byte ptr GATE_PAGE(SELECTOR), SELECTOR_ALLOW
    mov byte ptr THREAD(SELECTOR), SELECTOR_ALLOW
label sdrad_gate_calling_end
    mov [rsp - 8], rax
    mov rax, THREAD(CONTEXT)
    mov [rax + CONTEXT_RDX], r11
    mov r11, [rsp - 8]
    mov [rax + CONTEXT_RSP], r11
    shr rcx, 32
    or rcx, rdx
    shr rdx, 48
    mov [rax + CONTEXT_RAX], rdx
    shl rcx, 16
    shr rcx, 16
    /* The carry lasts until the jump below. */
    btr rcx, RAW_BIT
    mov [rax + CONTEXT_RIP], rcx
    mov [rax + CONTEXT_RCX], rcx
    mov [rax + CONTEXT_R8], r8
    mov [rax + CONTEXT_R9], r9
    mov [rax + CONTEXT_R10], r10
    mov [rax + CONTEXT_R12], r12
    mov [rax + CONTEXT_R13], r13
    mov [rax + CONTEXT_R14], r14
    mov [rax + CONTEXT_R15], r15
    mov [rax + CONTEXT_RDI], rdi
    mov [rax + CONTEXT_RSI], rsi
    mov [rax + CONTEXT_RBP], rbp
    mov [rax + CONTEXT_RBX], rbx
    mov qword ptr [rax + CONTEXT_R11], FLAGS_INITIAL
    mov qword ptr [rax + CONTEXT_FLAGS], FLAGS_INITIAL
    mov qword ptr [rax + CONTEXT_SEGMENTS], 0
    mov dword ptr [rax + CONTEXT_SIGNAL], TRAP_SIGNAL
    mov dword ptr [rax + CONTEXT_CODE], TRAP_CODE
    mov dword ptr [rax + CONTEXT_ARCH], TRAP_ARCH
    rdfsbase rcx
    mov [rax + CONTEXT_FS], rcx
    jc .Lsave_all

    /* The x87 stack is empty at a call site, so only the control word can need saving. */
    mov rcx, [rax + CONTEXT_XSAVE]
    or qword ptr [rax + CONTEXT_XFEATURES], XFEATURE_X87 | XFEATURE_SSE
    fnstcw [rsp - 8]
    cmp word ptr [rsp - 8], X87_INITIAL
    jne 2f
    cmp word ptr [rsp + 4], X87_INITIAL
    jne 2f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rcx + XSAVE_XMM + 16 * \n], xmm\n
    .endr
    stmxcsr [rcx + XSAVE_MXCSR]
    mov qword ptr [rcx + XSAVE_HEADER], XFEATURE_SSE
    mov byte ptr [rax + CONTEXT_ONLY_SSE], 1

.Lsaved:
    /* The context is complete, so the monitor can take over at any point from here. */
#include "syscall_cache.inc"

2:  fxsave64 [rcx]
    mov qword ptr [rcx + XSAVE_HEADER], XFEATURE_X87 | XFEATURE_SSE
    mov byte ptr [rax + CONTEXT_ONLY_SSE], 0
    jmp sdrad_gate_exit_end

    /* In: dx = what sdrad_gate_raw_call has packed. */
.Lsave_all:
    pushfq
    .cfi_adjust_cfa_offset 8
    pop r11
    .cfi_adjust_cfa_offset -8
    and r11d, FLAGS_DOMAIN & ~FLAGS_STATUS
    mov ecx, edx
    and ecx, FLAGS_STATUS & 0xff00
    or r11d, ecx
    movzx ecx, dh
    and ecx, FLAGS_STATUS & 0xff
    lea r11d, [r11 + rcx + FLAGS_INITIAL]
    mov [rax + CONTEXT_FLAGS], r11
    mov [rax + CONTEXT_R11], r11
    movzx r11d, dl
    shr edx, 5
    and edx, 0x100
    or r11d, edx
    mov [rax + CONTEXT_RAX], r11
    mov byte ptr [rax + CONTEXT_ONLY_SSE], 0
    mov rcx, [rax + CONTEXT_XSAVE]
    mov edx, [rax + CONTEXT_XFEATURES + 4]
    mov eax, [rax + CONTEXT_XFEATURES]
    and eax, ~XFEATURE_PKRU
    xsave64 [rcx]
    mov rax, THREAD(CONTEXT)
    mov edx, r11d
    jmp .Lsaved

    /* The number does not fit, so go back to the SYSCALL, which traps. */
3:  .cfi_undefined rip
    lea rcx, [rcx - 2]
    jmp rcx
finish sdrad_gate_patched_call

/*
 * As sdrad_gate_patched_call, for a SYSCALL in any code. It keeps all that the
 * kernel would, the flags and every vector register too.
 *
 * It packs ax: al is the number's low byte, and ah is what LAHF gives, with the
 * overflow flag in bit 3 and the number's ninth bit in bit 5.
 */
begin sdrad_gate_raw_call
    .cfi_def_cfa rsp, 0
    .cfi_register rip, rcx
    mov r11, rax
    lahf
    seto al
    cmp r11, 0x200
    jae 1f
    shl al, 3
    or ah, al
    mov al, r11b
    and r11d, 0x100
    shl r11d, 5
    or eax, r11d
    .cfi_undefined rip
    bts rcx, RAW_BIT
    jmp .Lpack
1:  add al, 0x7f
    sahf
    mov rax, r11
    jmp 3b
finish sdrad_gate_raw_call
label sdrad_patched_call_code_end

.macro stage slot, field
    mov rax, [rdi + \field]
    mov GATE_PAGE(RESUME + 8 * \slot), rax
.endm

/*
 * Continues the domain that a signal stopped. No sigreturn is needed, so
 * dispatch exempts no address.
 *
 * In: rdi = context, esi = PKRU. Out: as sdrad_gate_enter.
 */
begin sdrad_gate_resume
    leave_host
    /* WRPKRU needs rax, rcx and rdx, so they are loaded last, from the gate page. */
    stage 0, CONTEXT_RAX
    stage 1, CONTEXT_RCX
    stage 2, CONTEXT_RDX
    mov rax, [rdi + CONTEXT_FLAGS]
    and eax, FLAGS_DOMAIN
    or eax, FLAGS_INITIAL
    mov GATE_PAGE(RESUME + 8 * 3), rax
    stage 4, CONTEXT_RSP
    stage 5, CONTEXT_RIP

    /*
     * The registers are the domain's from here, so up to the _end label a signal
     * stops it, whatever the selector says, and leaves the context as it is.
     */
label sdrad_gate_resuming
    mov rcx, [rdi + CONTEXT_XSAVE]
    cmp byte ptr [rdi + CONTEXT_ONLY_SSE], 0
    je 1f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rcx + XSAVE_XMM + 16 * \n]
    .endr
    ldmxcsr [rcx + XSAVE_MXCSR]
    jmp 2f
1:  mov eax, [rdi + CONTEXT_XFEATURES]
    mov edx, [rdi + CONTEXT_XFEATURES + 4]
    and eax, ~XFEATURE_PKRU
label sdrad_site_restore
    xrstor64 [rcx]
    cmp byte ptr THREAD(SELECTOR), SELECTOR_ALLOW
    jne sdrad_gate_violation

2:  mov rax, [rdi + CONTEXT_FS]
    wrfsbase rax
    mov r8, [rdi + CONTEXT_R8]
    mov r9, [rdi + CONTEXT_R9]
    mov r10, [rdi + CONTEXT_R10]
    mov r11, [rdi + CONTEXT_R11]
    mov r12, [rdi + CONTEXT_R12]
    mov r13, [rdi + CONTEXT_R13]
    mov r14, [rdi + CONTEXT_R14]
    mov r15, [rdi + CONTEXT_R15]
    mov rsi, [rdi + CONTEXT_RSI]
    mov rbp, [rdi + CONTEXT_RBP]
    mov rbx, [rdi + CONTEXT_RBX]
    mov rdi, [rdi + CONTEXT_RDI]
.Lresume:
    mov byte ptr THREAD(SELECTOR), SELECTOR_BLOCK
    .cfi_undefined rip
    /* The signal entry resets the gate page's selector, so the thread's must say BLOCK first. */
    mov byte ptr GATE_PAGE(SELECTOR), SELECTOR_BLOCK
    cmp byte ptr THREAD(ATTENTION), 0
    jne sdrad_gate_attention
    mov eax, GATE_PAGE(DOMAIN_PKRU)
    xor ecx, ecx
    xor edx, edx
    domain_wrpkru sdrad_site_resume
    mov rsp, GATE_PAGE(RESUME_AT)
    pop rax
    pop rcx
    pop rdx
    popfq
    pop rsp
    jmp GATE_PAGE(RESUME + 8 * 5)
    /* A kick arrived after the monitor last checked for one. */
label sdrad_gate_attention
    ud2
label sdrad_gate_resuming_end
finish sdrad_gate_resume

/* The scrub is out of line, since most entries do not need it. */
.type scrub_entry, @function
scrub_entry:
    .cfi_startproc
    scrub
    ret
finish scrub_entry

/* Where a failed check ends: the monitor rewinds. */
begin sdrad_gate_violation
    .cfi_undefined rip
    ud2
finish sdrad_gate_violation
label sdrad_gate_code_end

/* Opens the runtime's keys on this thread. Out: eax = PKRU, ecx = edx = 0. Also uses r11. */
begin sdrad_open_keys
    cmp dword ptr [rip + sdrad_runtime + RUNTIME_KEEP_MASK], NO_KEYS
    je 1f
    xor ecx, ecx
    rdpkru
    mov r11d, eax
    and eax, [rip + sdrad_runtime + RUNTIME_KEEP_MASK]
    cmp eax, r11d
    je 1f
    host_wrpkru sdrad_site_open
1:  ret
finish sdrad_open_keys

/*
 * Sets PKRU to edi for host code, on any thread. Only a GS base that names an
 * idle block proves at once that this is the host. A domain can clear the base,
 * so without one the proof is a system call, which is trapped only in a domain.
 */
begin sdrad_set_pkru
    mov eax, edi
3:  xor ecx, ecx
    xor edx, edx
label sdrad_site_set
    wrpkru
    /* With no runtime, or one that has no keys, no domain runs in this process. */
    mov ecx, [rip + sdrad_runtime + RUNTIME_KEEP_MASK]
    inc ecx
    cmp ecx, 1
    jbe 2f
    rdgsbase rcx
    sub rcx, [rip + sdrad_runtime + RUNTIME_THREADS]
    shl rcx, STACK_SHIFT - THREAD_SHIFT
    cmp rcx, [rip + sdrad_runtime + RUNTIME_STACKS_SIZE]
    jae 1f
    cmp byte ptr THREAD(SELECTOR), SELECTOR_ALLOW
    je 2f
    /* The kernel kills a process whose selector it cannot read. */
1:  mov ecx, eax
    and ecx, [rip + sdrad_runtime + RUNTIME_GATE_PAGE_BIT]
    xor eax, ecx
    test ecx, ecx
    jnz 3b
    mov eax, SYS_getpid
    syscall
label sdrad_set_pkru_trap
2:  ret
finish sdrad_set_pkru

/*
 * Makes a system call for a domain, in a way that a kick cannot miss.
 *
 * In:  rdi = the number and six arguments, esi = PKRU, or 0 for the host's.
 * Out: rax = the kernel's result, SYSCALL_RESTART if it never got the call, or
 *      SYSCALL_INTERRUPTED if a signal ended its wait and it would start again.
 */
begin sdrad_syscall
    save_register rbx
    save_register r12
    mov r12d, esi
    xor ecx, ecx
    test esi, esi
    jz sdrad_syscall_begin
    rdpkru
    mov ebx, eax
    /* A signal from here up to the SYSCALL continues at the _cancel label. */
label sdrad_syscall_begin
    test r12d, r12d
    jz 1f
    mov eax, r12d
    host_wrpkru sdrad_site_lower
1:  mov rax, [rdi]
    mov rsi, [rdi + 16]
    mov rdx, [rdi + 24]
    mov r10, [rdi + 32]
    mov r8, [rdi + 40]
    mov r9, [rdi + 48]
    mov rdi, [rdi + 8]
    cmp byte ptr THREAD(ATTENTION), 0
    jne sdrad_syscall_cancel
    syscall
label sdrad_syscall_end
    test r12d, r12d
    jz 2f
    mov r12, rax
    mov eax, ebx
    host_wrpkru sdrad_site_raise
    mov rax, r12
2:  .cfi_remember_state
    restore_register r12
    restore_register rbx
    ret
    .cfi_restore_state
label sdrad_syscall_cancel
    /* Only SYSCALL itself makes rcx nonzero. */
    mov rax, SYSCALL_RESTART
    jrcxz sdrad_syscall_end
    mov rax, SYSCALL_INTERRUPTED
    jmp sdrad_syscall_end
finish sdrad_syscall

/*
 * The address of each WRPKRU, WRGSBASE and XRSTOR that a check follows.
 * The scanner knows the gate by these addresses alone.
 */
.section .data.rel.ro, "aw"
.p2align 3
label sdrad_checked_sites
    .quad sdrad_site_enter, sdrad_site_exit, sdrad_site_resume, sdrad_site_open
    .quad sdrad_site_lower, sdrad_site_raise, sdrad_site_signal, sdrad_site_patched_call
    .quad sdrad_site_set, sdrad_site_base
    /* The pattern starts after the REX prefix. */
    .quad sdrad_site_restore + 1
.if . - sdrad_checked_sites != 8 * CHECKED_SITES
    .error "CHECKED_SITES in layout.h is not the length of sdrad_checked_sites"
.endif
