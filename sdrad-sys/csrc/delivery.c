/*
 * Signal context, and host for the last two: gives a signal the effect that the host's
 * own action would have had. The CPU's signal.c decides which signals are the host's.
 */
#include "sdrad.h"

/* Does what the kernel does before it starts a handler. `thread` is null if none is armed. */
void sdrad_note_handler(int signal, struct action action, struct sdrad_thread *thread)
{
    if (thread)
        locals_of(thread)->handlers_run |=
            action.flags & SA_RESTART ? WAITED_FAILS : WAITED_FAILS | WAITED_RESTARTS;
    if (action.flags & SA_RESETHAND)
        sdrad_action_swap(signal, &(struct action){0}, NULL);
}

void sdrad_call_handler(int signal, siginfo_t *info, ucontext_t *uc, struct action action)
{
    uint64_t mask = common()->has_redirects ? action.mask & ~BIT(SIGILL) : action.mask;
    swap_mask(interrupted_mask(uc) | mask | (action.flags & SA_NODEFER ? 0 : BIT(signal)));
    ((void (*)(int, siginfo_t *, void *))action.handler)(signal, info, uc);
}

/* Ends the process as the default action would, once the signal is unblocked. */
static void die_by(int signal, siginfo_t *info)
{
    struct action standard = {0};
    raw_syscall(SYS_rt_sigaction, signal, (long)&standard, 0, sizeof standard.mask);
    raw_syscall(SYS_rt_tgsigqueueinfo, raw_getpid(), raw_syscall(SYS_gettid, 0, 0, 0, 0), signal,
                (long)info);
}

void sdrad_act_without_handler(int signal, siginfo_t *info, struct action action)
{
    bool is_ignored = action.handler == (uintptr_t)SIG_IGN;
    if (is_ignored ? is_fault(signal, info) : (BIT(signal) & (FAULT_SIGNALS | SYSCALL_SIGNALS)) != 0) {
        die_by(signal, info);
    } else if (!is_ignored && signal != KICK_SIGNAL) {
        /* The action changed while the signal was on its way: the kernel has it now. */
        raw_syscall(SYS_tkill, raw_syscall(SYS_gettid, 0, 0, 0, 0), signal, 0, 0);
    }
}

/*
 * Every handler is installed with SA_ONSTACK, and the runtime replaces the
 * host's signal stack. But a handler may need a deep stack, or scan the one that
 * it runs on. Returns the stack that it would have without the runtime, or 0 if
 * the present one will do. `sp` is where the host's code was interrupted.
 */
uintptr_t sdrad_stack_for(int signal, const ucontext_t *uc, struct sdrad_thread *thread, uintptr_t sp)
{
    struct action action = sdrad_action_get(signal);
    uintptr_t base = (uintptr_t)uc->uc_stack.ss_sp, size = uc->uc_stack.ss_size;
    if (!is_function(action.handler))
        return 0;
    if (!thread) {
        bool switched = (uintptr_t)uc - base < size && sp - base > size;
        return switched && !(action.flags & SA_ONSTACK) ? sp - RED_ZONE : 0;
    }
    if (is_runtimes_stack(sp))
        return 0;
    const stack_t *hosts = &locals_of(thread)->hosts_stack;
    base = (uintptr_t)hosts->ss_sp, size = hosts->ss_size;
    if ((action.flags & SA_ONSTACK) && size && sp - base > size)
        return size > (1 << STACK_SHIFT) / 2 ? base + size : 0;
    return sp - RED_ZONE;
}

bool sdrad_is_rescued(int signal, siginfo_t *info, ucontext_t *uc)
{
    FOR_EACH_PEER(peer)
        if (peer->rescue(signal, info, uc))
            return true;
    return false;
}

HIDDEN uint8_t sdrad_take_ended_waits(void)
{
    uint8_t kinds = sdrad_locals.handlers_run;
    sdrad_locals.handlers_run = 0;
    return kinds;
}

/* Interrupts whatever domain code or system call thread `tid` is running. */
HIDDEN void sdrad_kick(int tid)
{
    siginfo_t info = {.si_signo = KICK_SIGNAL, .si_code = SI_QUEUE};
    info.si_pid = raw_getpid();
    info.si_int = KICK_VALUE;
    raw_syscall(SYS_rt_tgsigqueueinfo, info.si_pid, tid, KICK_SIGNAL, (long)&info);
}
