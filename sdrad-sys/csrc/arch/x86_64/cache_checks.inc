/*
 * Host and inside a domain: tests a system call's arguments against a
 * `RawSyscallCache`. Other kinds than these pass nothing:
 *
 *   CACHE_SOURCE   edi is approved; rsi..rsi + rdx does not wrap, and lies
 *                  in cache.own.
 *   CACHE_SEND     As CACHE_SOURCE; r8 (the address) is null; r10d has no
 *                  MSG_ZEROCOPY.
 *   CACHE_TARGET   edi is approved; rsi..rsi + rdx does not wrap, and lies
 *                  in one of cache.targets.
 *   CACHE_RECEIVE  As CACHE_TARGET; r8 (the address) is null.
 *   CACHE_POLL     rsi is 1; rdi is one of cache.poll_entries, not null and
 *                  aligned to 4; the descriptor at rdi is approved.
 * A descriptor is approved if cache.descriptors holds it. So -1, which marks
 * an empty slot, can pass: the kernel refuses or ignores it.
 *
 * In: rax = a context, or what has its registers and its cache at the same
 * offsets; edx = the kind. It changes rcx, and goes to `refused` or falls through.
 */
.macro find_in slots, size, value, found, refused
    .if CACHE_DESCRIPTORS != 4 || CACHE_POLL_ENTRIES != 4
    .error "this loop must cover all slots"
    .endif
    .irp n, 0, 1, 2, 3
    cmp \value, [rax + \slots + \size * \n]
    je \found
    .endr
    jmp \refused
.endm

.macro cache_checks refused
    cmp edx, CACHE_POLL
    je .Lpoll

    find_in CONTEXT_CACHE_DESCRIPTORS, 4, edi, .Lbuffer, \refused
.Lbuffer:
    /* rcx = the end of the buffer. */
    mov rcx, rsi
    add rcx, [rax + CONTEXT_RDX]
    jc \refused
    cmp edx, CACHE_SOURCE
    je .Lsource
    cmp edx, CACHE_SEND
    je .Lsend
    cmp edx, CACHE_TARGET
    je .Ltarget
    cmp edx, CACHE_RECEIVE
    jne \refused
    test r8, r8
    jnz \refused
.Ltarget:
    .if CACHE_TARGETS != 4
    .error "this loop must cover CACHE_TARGETS ranges"
    .endif
    .irp n, 0, 1, 2, 3
    cmp rsi, [rax + CONTEXT_CACHE_TARGETS + 16 * \n]
    jb 1f
    cmp rcx, [rax + CONTEXT_CACHE_TARGETS + 16 * \n + 8]
    jbe .Lapproved
1:
    .endr
    jmp \refused

.Lpoll:
    cmp rsi, 1
    jne \refused
    test rdi, rdi
    jz \refused
    find_in CONTEXT_CACHE_POLL_ENTRIES, 8, rdi, .Lentry, \refused
.Lentry:
    /* A misaligned load could fault, since the domain may have set AC. */
    test dil, 3
    jnz \refused
    mov ecx, [rdi]
    find_in CONTEXT_CACHE_DESCRIPTORS, 4, ecx, .Lapproved, \refused

.Lsend:
    test r8, r8
    jnz \refused
    test r10d, LINUX_MSG_ZEROCOPY
    jnz \refused
.Lsource:
    cmp rsi, [rax + CONTEXT_CACHE_OWN]
    jb \refused
    cmp rcx, [rax + CONTEXT_CACHE_OWN + 8]
    ja \refused
.Lapproved:
.endm
