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

#ifdef __x86_64__
#include "arch/x86_64/arch.h"
#endif

/* The kernel's struct sigaction. */
struct action {
    uintptr_t handler;
    uint64_t flags;
    uintptr_t restorer;
    uint64_t mask;
};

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

/* The signal stack that the host had given this thread when the runtime replaced it. */
HIDDEN extern __thread stack_t sdrad_hosts_stack;
HIDDEN void sdrad_signal_entry(void);

/* actions.c */
HIDDEN extern _Atomic uint64_t sdrad_handled_signals;
HIDDEN bool sdrad_actions_active(void);
HIDDEN struct action sdrad_action_get(int signal);
HIDDEN int sdrad_action_swap(int signal, const struct action *next, struct action *old);
HIDDEN void sdrad_action_adopt(int signal);

/* exits.c */
HIDDEN extern bool sdrad_ignores_exit_handlers;

/* samples.c */
HIDDEN bool sdrad_sample_defer(int signal, const siginfo_t *info);

/* threads.c */
HIDDEN void *sdrad_next_definition(void *_Atomic *cache, const char *name, const void *own);

/* redirect.c */
HIDDEN bool sdrad_redirects_exist(void);
HIDDEN uintptr_t sdrad_redirect(uintptr_t ip);

/* glibc's own name for the sigaction that interpose.c interposes. */
extern int __sigaction(int, const struct sigaction *, struct sigaction *);

#endif
