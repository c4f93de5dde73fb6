/*
 * Host: the gate's own system call path. It makes a call like one that the
 * monitor has just approved, and returns to the domain without the monitor.
 * gate.S includes this file in the middle of sdrad_gate_patched_call.
 *
 * The call runs with the host's PKRU, so the hardware checks none of its
 * pointers. It is made only if all of these hold, and otherwise goes to the
 * monitor. `cache` is the context's `RawSyscallCache`.
 *
 *   1. cache.control is not 0.
 *   2. The number is below CACHE_NUMBERS. The same 32 bits index
 *      sdrad_runtime.cache_kinds, and are then given to the kernel.
 *   3. The arguments pass cache_checks.inc.
 *   4. No other thread has revoked the cache.
 *   5. No kick is pending, and no signal arrives just before the SYSCALL.
 *
 * No other argument is checked, and no policy is consulted. The monitor must
 * see to it that:
 *
 *   - A call has a kind only if its other arguments are harmless, and every
 *     policy allows it on a descriptor that the domain holds.
 *   - cache.control is 0 unless the thread's calls need no other work of the
 *     monitor's, and otherwise points to memory that outlives the call.
 *   - The domain holds each approved descriptor, may read all that is readable
 *     in cache.own, and may write all of cache.targets.
 *   - cache.poll_entries are writable private memory of the domain, which has
 *     no second thread, so an entry cannot change after it is checked.
 *   - `cache` is cleared before any of that stops being true: at any other
 *     system call, a fault and a reset. The host may close a descriptor between
 *     calls, so descriptors are withdrawn or checked again at each entry.
 *   - Another thread that changes any of that revokes the cache. Before it closes
 *     a descriptor, it also waits until CONTROL_USES_CACHE is 0.
 *   - No domain can write the context or sdrad_runtime.
 *
 * In: rax = the context, edx = the number, rsp = HOST_SP, and the host's PKRU.
 * FS and all registers but rax, rcx, rdx, r11 and rsp are still the domain's,
 * and must stay so: the way back at .Lresume does not load them.
 */
    cmp qword ptr [rax + CONTEXT_CACHE_CONTROL], 0
    je sdrad_gate_exit_end
    /* r11d holds the number from here to the SYSCALL, and edx its kind. */
    mov r11d, edx
    cmp r11d, CACHE_NUMBERS
    jae sdrad_gate_exit_end
    lea rcx, [rip + sdrad_runtime + RUNTIME_CACHE_KINDS]
    movzx edx, byte ptr [rcx + r11]
    cache_checks sdrad_gate_exit_end
    mov rdx, [rax + CONTEXT_RDX]
    /* The call may wait, so the thread lets the domain's key be evicted meanwhile. */
    mov rcx, [rax + CONTEXT_CACHE_CONTROL]
    mov byte ptr [rcx + CONTROL_STATE], STATE_IN_MONITOR
    /* A signal handler may fork during the call, and the child's `Thread` is then all zeros. */
    mov [rsp - 16], rax
    mov rax, THREAD(HOST_FS)
    mov [rsp - 24], rax
    /* A thread that revokes the cache runs membarrier between its own store and load. */
    mov byte ptr [rcx + CONTROL_USES_CACHE], 1
    cmp byte ptr [rcx + CONTROL_IS_REVOKED], 0
    jne sdrad_gate_cached_cancel
    mov eax, r11d
    /* A signal from here up to the SYSCALL leaves the call to the monitor. */
label sdrad_gate_cached
    cmp byte ptr THREAD(ATTENTION), 0
    jne sdrad_gate_cached_cancel
    syscall
label sdrad_gate_cached_end
    mov r11, [rsp - 16]
    mov [r11 + CONTEXT_RAX], rax
    mov rcx, [r11 + CONTEXT_CACHE_CONTROL]
    mov byte ptr [rcx + CONTROL_USES_CACHE], 0
    inc qword ptr [rcx + CONTROL_CALLS]
    mov byte ptr [rcx + CONTROL_STATE], STATE_RUNNING
    /* The call is made, so from here the monitor must see an interrupt, and not a system call. */
    mov dword ptr [r11 + CONTEXT_SIGNAL], TRAP_INTERRUPTED
    cmp byte ptr [rcx + CONTROL_INTERRUPT], 0
    jne sdrad_gate_cached_cancel
    cmp byte ptr THREAD(ARMED), 0
    je sdrad_gate_cached_cancel
    mov dword ptr [r11 + CONTEXT_SIGNAL], 0
    mov rcx, [r11 + CONTEXT_RIP]
    mov GATE_PAGE(RESUME), rax
    mov GATE_PAGE(RESUME + 8 * 1), rcx
    mov GATE_PAGE(RESUME + 8 * 2), rdx
    mov rax, [r11 + CONTEXT_RSP]
    mov GATE_PAGE(RESUME + 8 * 4), rax
    mov GATE_PAGE(RESUME + 8 * 5), rcx
    mov r11, [r11 + CONTEXT_FLAGS]
    mov GATE_PAGE(RESUME + 8 * 3), r11
    jmp .Lresume
label sdrad_gate_cached_cancel
    mov rax, [rsp - 16]
    mov rax, [rax + CONTEXT_CACHE_CONTROL]
    mov byte ptr [rax + CONTROL_USES_CACHE], 0
    mov rax, [rsp - 24]
    jmp .Lrestore_fs
