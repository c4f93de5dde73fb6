/*
 * Signal context, and host for the last two: decides whether a signal is for the
 * runtime or the host. No domain runs in the host's process, so none is for a domain.
 */
#include "../../sdrad.h"

#include <string.h>

struct sdrad_runtime sdrad_runtime;

typedef void step(int, siginfo_t *, ucontext_t *, struct sdrad_thread *);
HIDDEN _Noreturn void sdrad_signal_move(int, siginfo_t *, ucontext_t *, struct sdrad_thread *, step *,
                                        uintptr_t fp, uintptr_t restorer);
HIDDEN long sdrad_syscall_unless(const long call[7], const volatile uint8_t *attention);
HIDDEN extern const char sdrad_syscall_begin[], sdrad_syscall_waiting[], sdrad_syscall_end[],
    sdrad_copy[], sdrad_copy_failed[];

/* The block of the thread, once it is armed. No handler reads it. */
static __thread struct sdrad_thread *own_block;

HIDDEN __attribute__((noinline)) void sdrad_signal_run_host(int signal, siginfo_t *info, ucontext_t *uc,
                                                            struct sdrad_thread *thread)
{
    struct action action = sdrad_action_get(signal);
    if (!is_function(action.handler)) {
        sdrad_act_without_handler(signal, info, action);
        return;
    }
    sdrad_note_handler(signal, action, thread);
    /* The handler may jump out and leave its mask behind. */
    uint8_t armed = thread ? __atomic_exchange_n(&thread->armed, 0, __ATOMIC_RELAXED) : 0;
    sdrad_call_handler(signal, info, uc, action);
    /* If the handler forked, the child's block is blank and must stay so. */
    if (!thread || !thread->tid)
        return;
    if (armed && locals_of(thread)->is_displaced) {
        /* It has called a peer's domain, and the return is about to put our signal stack back. */
        stack_t stack = uc->uc_stack;
        swap_mask(~UINT64_C(0));
        sdrad_peers_disarm(&stack);
        armed = 0;
        thread->attention = 1;
    }
    thread->armed = armed;
}

/* Runs the host's action on a copy of the kernel's frame below `top`. The frame ends with `fp`'s two words. */
static _Noreturn void move_frame(int signal, siginfo_t *info, struct sdrad_thread *thread, uintptr_t top,
                                 uintptr_t fp, uintptr_t restorer)
{
    uintptr_t frame = (uintptr_t)info, end = fp + 16, shift = (top - end) & ~(uintptr_t)15;
    memcpy((void *)(frame + shift), info, end - frame);
    ucontext_t *uc = (ucontext_t *)(frame + shift + FRAME_UCONTEXT);
    struct _aarch64_ctx *record = (void *)uc->uc_mcontext.__reserved;
    for (; record->magic; record = (void *)((char *)record + record->size))
        if (record->magic == EXTRA_MAGIC)
            ((struct extra_context *)record)->datap += shift;
    sdrad_signal_move(signal, (siginfo_t *)(frame + shift), uc, thread, sdrad_signal_run_host, fp + shift,
                      restorer);
}

bool sdrad_signal_rescue(int signal, siginfo_t *info, ucontext_t *uc)
{
    (void)signal, (void)info;
    bool is_copying = within(uc, sdrad_copy, sdrad_copy_failed);
    if (is_copying)
        jump(uc, sdrad_copy_failed);
    return is_copying;
}

/* `fp` and `restorer` are what the kernel has put into x29 and x30. */
HIDDEN void sdrad_signal_dispatch(int signal, siginfo_t *info, ucontext_t *uc,
                                  struct sdrad_thread *thread, uintptr_t fp, uintptr_t restorer)
{
    if (thread && signal == KICK_SIGNAL)
        thread->attention = 1;
    bool ours = is_kick(signal, info);
    if (is_fault(signal, info) && sdrad_is_rescued(signal, info, uc)) {
        ours = true;
    } else if (within(uc, sdrad_syscall_begin, sdrad_syscall_end)) {
        /* The kernel leaves no trace that tells a call which it would restart from one not yet made. */
        bool has_waited = within(uc, sdrad_syscall_waiting, sdrad_syscall_end);
        uc->uc_mcontext.regs[0] = has_waited ? SYSCALL_INTERRUPTED : SYSCALL_RESTART;
        jump(uc, sdrad_syscall_end);
    } else if ((BIT(signal) & SYSCALL_SIGNALS) && within(uc, sdrad_syscall_end, sdrad_syscall_end + 1)) {
        /* The domain sees EPIPE or EFBIG, and the host sees nothing. */
        ours = info->si_pid == raw_getpid();
    }
    if (ours)
        return;
    uintptr_t top = sdrad_stack_for(signal, uc, thread, SP_OF(uc));
    if (top)
        move_frame(signal, info, thread, top, fp, restorer);
    sdrad_signal_run_host(signal, info, uc, thread);
}

HIDDEN void sdrad_thread_adopt(struct sdrad_thread *thread)
{
    own_block = thread;
}

/* src/lib.rs documents it. There are no rights to lower. */
HIDDEN long sdrad_syscall(const long call[7], uint32_t rights)
{
    (void)rights;
    return sdrad_syscall_unless(call, &own_block->attention);
}
