/*
 * Host, inside a domain and signal context: the AArch64 part of ../../sdrad.h, which
 * includes it. There are no protection keys here, so every domain has a process.
 */
#ifndef SDRAD_ARCH_H
#define SDRAD_ARCH_H

#define IP_OF(uc) ((uc)->uc_mcontext.pc)
#define SP_OF(uc) ((uc)->uc_mcontext.sp)
#define FP_OF(uc) ((uc)->uc_mcontext.regs[29])

/* Handlers return through the vDSO, where unwinders expect them to. */
#define RESTORER_FLAG 0
/* The least that a function which calls another has on the stack. */
#define LEAST_FRAME 16

/* Finishes the context of a profiler's sample. */
static inline void complete_sample(ucontext_t *uc, uintptr_t unsaved_return)
{
    uc->uc_mcontext.regs[30] = unsaved_return;
}

static inline uint64_t read_ticks(void)
{
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

static inline void relax(void)
{
    __asm__ volatile("isb");
}

/* A system call that leaves errno, and so the TLS, alone. */
static inline long raw_syscall(long number, long a, long b, long c, long d)
{
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                     x3 __asm__("x3") = d, x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
    return x0;
}

static inline uint32_t close_keys(uint32_t keys)
{
    return keys;
}

static inline void reopen_keys(uint32_t bits)
{
    (void)bits;
}

#endif
