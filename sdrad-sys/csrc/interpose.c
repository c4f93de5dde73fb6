/*
 * Host, inside a domain and signal context: interposes the libc functions that
 * could take signals away from the runtime. Until the first domain starts, and
 * inside a domain, each does what libc's does.
 */
#include "sdrad.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

/* threads.c */
HIDDEN void sdrad_note_signal_stack(void *caller);

__thread struct sdrad_locals sdrad_locals;

/* One more than the key whose value is the thread's block. Unlike a thread-local, it never allocates. */
static _Atomic pthread_key_t block_key;

static struct sdrad_thread *this_thread(void)
{
    return block_key ? pthread_getspecific(block_key - 1) : NULL;
}

bool sdrad_thread_is_known(void)
{
    return this_thread() != NULL;
}

static bool calls_domains(void)
{
    FOR_EACH_PEER(peer)
        if (peer->knows_thread())
            return true;
    return false;
}

void sdrad_thread_disarm(stack_t *stack)
{
    struct sdrad_thread *thread = this_thread();
    if (!thread)
        return;
    struct sdrad_locals *locals = locals_of(thread);
    thread->armed = 0;
    if (!stack) {
        locals->hosts_stack.ss_size = 0;
        return;
    }
    locals->is_displaced = true;
    if (is_runtimes_stack((uintptr_t)stack->ss_sp))
        *stack = locals->hosts_stack;
}

static int with_errno(long result)
{
    if (result >= 0)
        return 0;
    errno = (int)-result;
    return -1;
}

/*
 * Tells this file that the thread calls domains, for as long as `key` holds its block.
 * Call it before the runtime's signal stack replaces the host's, or a peer's.
 */
HIDDEN void sdrad_thread_attach(struct sdrad_thread *thread, pthread_key_t key)
{
    uint64_t own = OWN_SIGNALS;
    stack_t stack = {0};
    raw_syscall(SYS_sigaltstack, 0, (long)&stack, 0, 0);
    sdrad_peers_disarm(&stack);
    sdrad_locals.is_displaced = false;
    if (!is_runtimes_stack((uintptr_t)stack.ss_sp))
        sdrad_locals.hosts_stack = stack;
    thread->locals = &sdrad_locals;
    block_key = key + 1;
    raw_syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&own, 0, sizeof own);
}

static int change_action(int signal, const struct sigaction *next, struct sigaction *old)
{
    bool valid = signal > 0 && signal < NSIG &&
                 !(BIT(signal) & (GLIBC_SIGNALS | BIT(SIGKILL) | BIT(SIGSTOP)));
    if (!valid || !sdrad_actions_active()) {
        int result = __sigaction(signal, next, old);
        /* Another thread may have started the runtime meanwhile. */
        if (valid && sdrad_actions_active())
            sdrad_action_adopt(signal);
        return result;
    }
    struct action wanted = {0}, previous;
    if (next) {
        wanted.handler = (uintptr_t)next->sa_handler;
        wanted.flags = (unsigned)next->sa_flags;
        wanted.mask = next->sa_mask.__val[0];
    }
    int result = sdrad_action_swap(signal, next ? &wanted : NULL, &previous);
    if (old && result == 0) {
        memset(old, 0, sizeof *old);
        old->sa_handler = (sighandler_t)previous.handler;
        old->sa_flags = (int)previous.flags;
        old->sa_restorer = (void (*)(void))previous.restorer;
        old->sa_mask.__val[0] = previous.mask;
    }
    return with_errno(result);
}

static sighandler_t change_handler(int signal, sighandler_t handler, int flags)
{
    struct sigaction next = {.sa_handler = handler, .sa_flags = flags}, old;
    if (handler == SIG_ERR) {
        errno = EINVAL;
        return SIG_ERR;
    }
    return change_action(signal, &next, &old) == 0 ? old.sa_handler : SIG_ERR;
}

static long change_mask(int how, const sigset_t *set, sigset_t *old)
{
    uint64_t mask = set ? set->__val[0] : 0;
    if (how != SIG_UNBLOCK)
        mask &= ~(GLIBC_SIGNALS | (calls_domains() ? OWN_SIGNALS : 0) |
                  (common()->has_redirects ? BIT(SIGILL) : 0));
    return raw_syscall(SYS_rt_sigprocmask, how, set ? (long)&mask : 0, (long)old, sizeof mask);
}

static sighandler_t set_handler(int number, sighandler_t handler)
{
    return change_handler(number, handler, SA_RESTART);
}

/* What `signal` means in a program built as strict ISO C. */
static sighandler_t set_handler_once(int number, sighandler_t handler)
{
    return change_handler(number, handler, (int)(SA_RESETHAND | SA_NODEFER));
}

static int set_mask(int how, const sigset_t *set, sigset_t *old)
{
    return with_errno(change_mask(how, set, old));
}

static int set_thread_mask(int how, const sigset_t *set, sigset_t *old)
{
    return (int)-change_mask(how, set, old);
}

/* The thread's next call puts the runtime's own stack back. */
static int set_stack(const stack_t *next, stack_t *old)
{
    sdrad_note_signal_stack(__builtin_return_address(0));
    if (next) {
        FOR_EACH_PEER(peer)
            peer->disarm(NULL);
    }
    return with_errno(raw_syscall(SYS_sigaltstack, (long)next, (long)old, 0, 0));
}

#define EACH_INTERPOSER(DO)                 \
    DO(sigaction, change_action)            \
    DO(signal, set_handler)                 \
    DO(__sysv_signal, set_handler_once)     \
    DO(sigprocmask, set_mask)               \
    DO(pthread_sigmask, set_thread_mask)    \
    DO(sigaltstack, set_stack)

EACH_INTERPOSER(DEFINE_INTERPOSER)
__attribute__((used)) HIDDEN const struct interposer sdrad_signal_interposers[SIGNAL_INTERPOSERS] = {
    EACH_INTERPOSER(LIST_INTERPOSER)};
