/*
 * Host and signal context: the signal actions that the host asked for. Inside a
 * domain only sdrad_actions_active runs, and returns false.
 *
 * The kernel knows only sdrad_signal_entry. A handler that it started directly
 * during a call would run on the domain's stack and TLS.
 */
#include "sdrad.h"

#include <stdatomic.h>

/* The flags that change what the kernel does around the handler. */
#define KERNEL_FLAGS (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT)

/* The first peer's entry passes each signal on to the peer whose stack it has come on. */
static uintptr_t entry_address(void)
{
    return (uintptr_t)common()->first->entry;
}

bool sdrad_actions_active(void)
{
    return common()->owner != 0;
}

struct action sdrad_action_get(int signal)
{
    for (;;) {
        unsigned version = common()->table[signal].version;
        struct action action = common()->table[signal].copies[version & 1];
        atomic_thread_fence(memory_order_acquire);
        if (version == common()->table[signal].version)
            return action;
    }
}

static long kernel_action(int signal, const struct action *next, struct action *old)
{
    return raw_syscall(SYS_rt_sigaction, signal, (long)next, (long)old, sizeof next->mask);
}

static uint64_t lock(void)
{
    uint64_t mask = swap_mask(~UINT64_C(0));
    while (atomic_exchange(&common()->writing, true))
        raw_syscall(SYS_sched_yield, 0, 0, 0, 0);
    return mask;
}

static void unlock(uint64_t mask)
{
    common()->writing = false;
    swap_mask(mask);
}

static bool needs_entry(int signal, uintptr_t handler)
{
    return is_function(handler) || (BIT(signal) & OWN_SIGNALS) ||
           (handler == (uintptr_t)SIG_DFL && (BIT(signal) & SYSCALL_SIGNALS));
}

static void record(int signal, struct action action)
{
    common()->table[signal].copies[(common()->table[signal].version + 1) & 1] = action;
    common()->table[signal].version++;
    if (is_function(action.handler))
        common()->handled_signals |= BIT(signal) & ~(OWN_SIGNALS | GLIBC_SIGNALS);
    else
        common()->handled_signals &= ~BIT(signal);
}

static int install(int signal, struct action action)
{
    if (!needs_entry(signal, action.handler)) {
        int result = (int)kernel_action(signal, &action, NULL);
        record(signal, action);
        return result;
    }
    struct action entry = {
        .handler = entry_address(),
        .flags = SA_SIGINFO | SA_ONSTACK | RESTORER_FLAG |
                 (is_function(action.handler) ? action.flags & KERNEL_FLAGS : SA_RESTART),
        .restorer = common()->restorer,
        /* Before Linux 6.12, a second frame cannot be written until the entry has run. */
        .mask = ~UINT64_C(0),
    };
    if (common()->open_faults && (BIT(signal) & FAULT_SIGNALS)) {
        entry.flags |= SA_NODEFER;
        entry.mask = 0;
    }
    record(signal, action);
    return (int)kernel_action(signal, &entry, NULL);
}

/* What the host would see without the runtime. */
static struct action host_action(int signal)
{
    struct action action = {0};
    kernel_action(signal, NULL, &action);
    return action.handler == entry_address() ? sdrad_action_get(signal) : action;
}

int sdrad_action_swap(int signal, const struct action *next, struct action *old)
{
    bool owned = raw_getpid() == common()->owner;
    uint64_t mask = owned ? lock() : 0;
    struct action current = host_action(signal);
    int result = 0;
    if (next) {
        /* Code that read the kernel's action directly may hand our entry back. */
        struct action action =
            next->handler == entry_address() ? sdrad_action_get(signal) : *next;
        action.restorer = common()->restorer;
        action.flags = (action.flags & ~(uint64_t)LINUX_SA_RESTORER) | RESTORER_FLAG;
        result = owned ? install(signal, action) : (int)kernel_action(signal, &action, NULL);
    }
    if (owned)
        unlock(mask);
    if (old)
        *old = current;
    return result;
}

void sdrad_action_adopt(int signal)
{
    uint64_t mask = lock();
    struct action action = host_action(signal);
    if (needs_entry(signal, action.handler))
        install(signal, action);
    unlock(mask);
}

/* Makes this process the table's owner. The child of a fork has one thread. */
HIDDEN void sdrad_actions_claim(void)
{
    int pid = raw_getpid();
    if (common()->owner != pid) {
        common()->writing = false;
        common()->owner = pid;
    }
}

/* Puts the signal entry in front of every handler that is installed now. */
HIDDEN void sdrad_actions_adopt_all(bool open_faults)
{
    if (sdrad_actions_active())
        sdrad_actions_claim();
    uint64_t mask = lock();
    if (!sdrad_actions_active()) {
        /* Unwinders and debuggers recognise a signal frame by glibc's restorer. */
        struct sigaction same;
        struct action action = {0};
        __sigaction(KICK_SIGNAL, NULL, &same);
        __sigaction(KICK_SIGNAL, &same, NULL);
        kernel_action(KICK_SIGNAL, NULL, &action);
        common()->restorer = action.restorer;
        common()->open_faults = open_faults;
        common()->owner = raw_getpid();
    }
    unlock(mask);
    for (int signal = 1; signal < NSIG; signal++)
        sdrad_action_adopt(signal);
}
