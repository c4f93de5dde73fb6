/*
 * Host, inside a domain and signal context: the x86-64 part of ../../sdrad.h,
 * which includes it. src/arch/x86_64/mod.rs mirrors and documents the structs.
 */
#ifndef SDRAD_ARCH_H
#define SDRAD_ARCH_H

struct sdrad_context {
    greg_t regs[NGREG];
    uintptr_t fs;
    void *xsave;
    uint64_t xfeatures;
    size_t xsave_size;
    uintptr_t address;
    int32_t signal;
    int32_t code;
    uint32_t arch;
    uint8_t scrub;
    uint8_t only_sse;
    /* The `RawSyscallCache` that follows is for Rust and the gate alone. */
};

#define IP_OF(uc) ((uc)->uc_mcontext.gregs[REG_RIP])
#define SP_OF(uc) ((uc)->uc_mcontext.gregs[REG_RSP])
#define FP_OF(uc) ((uc)->uc_mcontext.gregs[REG_RBP])

/* The kernel returns from a handler only through a restorer of the program's. */
#define RESTORER_FLAG LINUX_SA_RESTORER
/* The least that a function which calls another has on the stack. */
#define LEAST_FRAME 8

/* Finishes the context of a profiler's sample. A return address is never in a register. */
static inline void complete_sample(ucontext_t *uc, uintptr_t unsaved_return)
{
    (void)unsaved_return;
    uc->uc_mcontext.fpregs = &uc->__fpregs_mem;
}

static inline uint64_t read_ticks(void)
{
    return __builtin_ia32_rdtsc();
}

static inline void relax(void)
{
    __builtin_ia32_pause();
}

/* redirect.c */
HIDDEN uintptr_t sdrad_redirect(uintptr_t ip);

HIDDEN void sdrad_open_keys(void);
HIDDEN void sdrad_set_pkru(uint32_t pkru);

/* A system call that leaves errno, and so the TLS, alone. */
static inline long raw_syscall(long number, long a, long b, long c, long d)
{
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
}

/* Makes the gate use `thread`, as arming does. */
static inline void set_gate_state(struct sdrad_thread *thread)
{
    raw_syscall(SYS_arch_prctl, 0x1001 /* ARCH_SET_GS */, (long)thread, 0, 0);
}

/* Unlike memcpy, it needs no libc, and leaves none of the bytes in a register. */
static inline void move_bytes(void *to, const void *from, size_t length)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
}

static inline uint32_t read_pkru(void)
{
    uint32_t pkru;
    __asm__ volatile("rdpkru" : "=a"(pkru) : "c"(0) : "rdx");
    return pkru;
}

/* The lower of each key's two bits in PKRU. */
#define ACCESS_DISABLED 0x55555555u

/* Returns the PKRU bits that it has set, for reopen_keys. */
static inline uint32_t close_keys(uint32_t keys)
{
    uint32_t sealed = keys & ACCESS_DISABLED;
    /* Until there are such keys, the CPU may have no PKRU. */
    uint32_t open = sealed ? sealed & ~read_pkru() : 0;
    if (open)
        sdrad_set_pkru(read_pkru() | open);
    return open;
}

static inline void reopen_keys(uint32_t bits)
{
    if (bits)
        sdrad_set_pkru(read_pkru() & ~bits);
}

#endif
