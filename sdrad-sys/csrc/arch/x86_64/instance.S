/* Inside a domain: where an instance starts, and the base frame of each call. */
#include "asm.h"

/* In .data, because the host fills it in before the instance first runs. */
.data
.p2align 3
label sdrad_instance
    .zero INSTANCE_SIZE
.text

/*
 * Stands in for _start, with a main that hands control back.
 *
 * In: rsp = argc, argv, envp and auxv, rdx = the interpreter's finaliser.
 */
.weak __libc_csu_init
begin sdrad_instance_start
    .cfi_undefined rip
    xor ebp, ebp
    mov [rip + sdrad_instance + INSTANCE_LOADERS_FINALISER], rdx
    mov r9, [rip + sdrad_instance + INSTANCE_FINALISE]
    pop rsi
    mov rdx, rsp
    and rsp, -16
    push rax
    push rsp
    xor r8d, r8d
    /* Before glibc 2.34 this runs the constructors. Since then it is null. */
    mov rcx, [rip + __libc_csu_init@GOTPCREL]
    mov rdi, [rip + sdrad_instance + INSTANCE_CONSTRUCTOR]
    test rdi, rdi
    cmovne rcx, rdi
    mov rdi, [rip + sdrad_instance + INSTANCE_MAIN]
    call __libc_start_main@PLT
    ud2
finish sdrad_instance_start

/*
 * The base frame. Unwinding ends here, so an uncaught C++ exception reaches
 * std::terminate, which prints what().
 *
 * In: rdi = argument, rsi = function.
 */
begin sdrad_instance_call
    .cfi_personality 0x1b, personality
    .cfi_undefined rip
    xor ebp, ebp
    /* During a yield the gate is on this stack again, and the monitor may stow registers below it. */
    sub rsp, 2 * RED_ZONE
    .cfi_adjust_cfa_offset 2 * RED_ZONE
    push rbp
    .cfi_adjust_cfa_offset 8
    call rsi
    add rsp, 2 * RED_ZONE + 8
    .cfi_adjust_cfa_offset -(2 * RED_ZONE + 8)
    ret
finish sdrad_instance_call

/*
 * Catches a Rust panic that nothing else does. The monitor takes the backtrace in
 * the search phase, while the stack is still whole, and the call ends once the
 * destructors have run.
 *
 * In: esi = the actions, rdx = the exception class, which is "MOZ\0RUST" for a panic.
 */
.type personality, @function
personality:
    .cfi_startproc
    movabs rax, 0x54535552005a4f4d
    cmp rdx, rax
    mov eax, 8 /* _URC_CONTINUE_UNWIND */
    jne 1f
    test sil, 1 /* _UA_SEARCH_PHASE */
    jz 2f
    mov eax, SYS_SDRAD_SERVICE
    mov edi, SERVICE_UNWINDING
    syscall
    mov eax, 6 /* _URC_HANDLER_FOUND */
1:  ret
2:  jmp [rip + sdrad_instance + INSTANCE_UNWOUND]
finish personality

/*
 * Leaves through the gate in the middle of a call.
 *
 * In: rdi = what the gate returns. Out: rax = sdrad_instance_continue's argument.
 */
begin sdrad_instance_yield
    .cfi_undefined rip
    push rbp
    push rbx
    push r12
    push r13
    push r14
    push r15
    sub rsp, 8
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    mov [rip + sdrad_instance + INSTANCE_YIELD_SP], rsp
    mov rax, rdi
    mov rsp, [rip + sdrad_instance + INSTANCE_GATE_SP]
    /* Jumps, here and below, keep the CPU's return stack in step. */
    pop rcx
    jmp rcx
finish sdrad_instance_yield

/* What the gate calls, in place of the base frame, to return from a yield. */
begin sdrad_instance_continue
    .cfi_undefined rip
    mov rsp, [rip + sdrad_instance + INSTANCE_YIELD_SP]
    stmxcsr [rsp - 8]
    fnstcw [rsp - 4]
    mov eax, [rsp - 8]
    cmp eax, [rsp]
    je 1f
    ldmxcsr [rsp]
1:  movzx eax, word ptr [rsp - 4]
    cmp ax, [rsp + 4]
    je 2f
    fldcw [rsp + 4]
2:  add rsp, 8
    mov rax, rdi
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbx
    pop rbp
    pop rcx
    jmp rcx
finish sdrad_instance_continue

/* Continues with the registers that the monitor has left below the red zone. Keeps the flags. */
begin sdrad_instance_unstow
    .cfi_undefined rip
    pop rax
    pop rcx
    pop rdx
    ret RED_ZONE
finish sdrad_instance_unstow
