/* Host, inside a domain and signal context: what the C files of the core share. */
#ifndef SDRAD_H
#define SDRAD_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "layout.h"

#define HIDDEN __attribute__((visibility("hidden")))

/* Fails the build unless `field` of `struct type` lies at `offset`. */
#define AT(type, field, offset) \
    _Static_assert(offsetof(struct type, field) == (offset), #type "." #field)

/* Fails the build unless the two are equal. */
#define SAME(a, b) _Static_assert((a) == (b), #a " is " #b)

/* src/gate.rs mirrors and documents these three. */
struct sdrad_thread {
    uint8_t selector;
    uint8_t attention;
    uint8_t armed;
    uint8_t stopping;
    int32_t tid;
    uintptr_t host_sp;
    uintptr_t host_fs;
    struct sdrad_context *context;
    struct sdrad_locals *locals;
} __attribute__((aligned(1 << THREAD_SHIFT)));

struct sdrad_gate_page {
    uint8_t selector;
    uint8_t scrub;
    uint32_t domain_pkru;
    uint32_t host_pkru;
    uint64_t resume[6];
    uint64_t *resume_at;
    uintptr_t patched_call;
    uintptr_t raw_call;
};

struct sdrad_runtime {
    struct sdrad_thread *threads;
    uintptr_t stacks;
    size_t stacks_size;
    uint32_t keep_mask;
    uint32_t pkru_offset;
    uint32_t gate_page_bit;
    bool proof;
    uint8_t cache_kinds[CACHE_NUMBERS];
};

/* src/lib.rs mirrors and documents this one, as `RawSyscallCache`. */
struct syscall_cache {
    uintptr_t control;
    int descriptors[CACHE_DESCRIPTORS];
    uintptr_t poll_entries[CACHE_POLL_ENTRIES];
    uintptr_t own[2];
    uintptr_t targets[CACHE_TARGETS][2];
};

#if defined __x86_64__
#include "arch/x86_64/arch.h"
#elif defined __aarch64__
#include "arch/aarch64/arch.h"
#endif

/* The kernel's struct sigaction. */
struct action {
    uintptr_t handler;
    uint64_t flags;
    uintptr_t restorer;
    uint64_t mask;
};

#include "peers.h"

#define BIT(signal) (UINT64_C(1) << ((signal) - 1))
#define FAULT_SIGNALS \
    (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP) | BIT(SIGSYS))
/*
 * A kick interrupts a running domain. It cannot be SIGSYS: equal signals merge,
 * and a trapped system call would be lost. Debuggers pass SIGURG on in silence.
 */
#define KICK_SIGNAL SIGURG
#define KICK_VALUE 0x5d4ad
/* The runtime's signals, which must stay unblocked on every thread that calls a domain. */
#define OWN_SIGNALS (FAULT_SIGNALS | BIT(KICK_SIGNAL))
/* Raised by a domain's own system calls, and fatal by default. */
#define SYSCALL_SIGNALS (BIT(SIGPIPE) | BIT(SIGXFSZ))

/* glibc keeps the first two real-time signals for cancellation and setuid. */
#define GLIBC_SIGNALS (BIT(32) | BIT(33))

static inline int raw_getpid(void)
{
    return (int)raw_syscall(SYS_getpid, 0, 0, 0, 0);
}

static inline uint64_t swap_mask(uint64_t mask)
{
    uint64_t old = 0;
    raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, (long)&old, sizeof mask);
    return old;
}

static inline bool is_function(uintptr_t handler)
{
    return handler != (uintptr_t)SIG_DFL && handler != (uintptr_t)SIG_IGN;
}

HIDDEN extern struct sdrad_runtime sdrad_runtime;

static inline bool is_runtimes_stack(uintptr_t sp)
{
    return sp - sdrad_runtime.stacks < sdrad_runtime.stacks_size;
}

/* The thread-locals that handlers use. */
struct sdrad_locals {
    /* The signal stack that the host had given this thread when the runtime replaced it. */
    stack_t hosts_stack;
    /* The signal that this thread owes a profiler's handler, unless `si_signo` is 0. */
    siginfo_t owed_sample;
    /* The kinds of wait that the host's handlers would have ended, as WAITED_ bits. */
    volatile uint8_t handlers_run;
    /* Whether a peer has armed the thread since this copy did. */
    volatile bool is_displaced;
};
HIDDEN extern __thread struct sdrad_locals sdrad_locals;

/* In a shared library, finding a thread-local may allocate. So the block has the address, until a fork. */
static inline struct sdrad_locals *locals_of(const struct sdrad_thread *thread)
{
    return thread->locals ? thread->locals : &sdrad_locals;
}

/* A function that stands in for libc's. src/lib.rs mirrors the struct. */
struct interposer {
    const char *name;
    void (*function)(void);
};

/* An executable's definitions come before libc's. A shared library binds the host to its list. */
#define DEFINE_INTERPOSER(name, function) \
    __typeof__(name) name __attribute__((weak, visibility("default"), alias(#function)));
#define LIST_INTERPOSER(name, function) {#name, (void (*)(void))function},

static inline bool within(const ucontext_t *uc, const void *start, const void *end)
{
    return (uintptr_t)IP_OF(uc) >= (uintptr_t)start && (uintptr_t)IP_OF(uc) < (uintptr_t)end;
}

static inline void jump(ucontext_t *uc, const void *target)
{
    IP_OF(uc) = (uintptr_t)target;
}

static inline uint64_t interrupted_mask(const ucontext_t *uc)
{
    return uc->uc_sigmask.__val[0];
}

static inline bool is_fault(int signal, const siginfo_t *info)
{
    return (BIT(signal) & FAULT_SIGNALS) && info->si_code > 0;
}

static inline bool is_kick(int signal, const siginfo_t *info)
{
    return signal == KICK_SIGNAL && info->si_code == SI_QUEUE && info->si_int == KICK_VALUE;
}

/* delivery.c */
HIDDEN void sdrad_note_handler(int signal, struct action action, struct sdrad_thread *thread);
HIDDEN void sdrad_call_handler(int signal, siginfo_t *info, ucontext_t *uc, struct action action);
HIDDEN void sdrad_act_without_handler(int signal, siginfo_t *info, struct action action);
HIDDEN uintptr_t sdrad_stack_for(int signal, const ucontext_t *uc, struct sdrad_thread *thread,
                                 uintptr_t sp);
HIDDEN bool sdrad_is_rescued(int signal, siginfo_t *info, ucontext_t *uc);

/* The CPU's signal_entry.S and signal.c */
HIDDEN extern const char sdrad_signal_entry[], sdrad_signal_noted[];
HIDDEN bool sdrad_signal_rescue(int signal, siginfo_t *info, ucontext_t *uc);

/* interpose.c */
HIDDEN bool sdrad_thread_is_known(void);
HIDDEN void sdrad_thread_disarm(stack_t *stack);

/* actions.c */
HIDDEN bool sdrad_actions_active(void);
HIDDEN struct action sdrad_action_get(int signal);
HIDDEN int sdrad_action_swap(int signal, const struct action *next, struct action *old);
HIDDEN void sdrad_action_adopt(int signal);

/* exits.c */
HIDDEN extern bool sdrad_ignores_exit_handlers;

/* samples.c */
HIDDEN bool sdrad_sample_defer(struct sdrad_thread *thread, int signal, const siginfo_t *info);

/* threads.c */
HIDDEN void *sdrad_next_definition(void *_Atomic *cache, const char *name, const void *own);

/* glibc's own name for the sigaction that interpose.c interposes. */
extern int __sigaction(int, const struct sigaction *, struct sigaction *);

#endif
