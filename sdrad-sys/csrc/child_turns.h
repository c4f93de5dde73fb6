/*
 * Inside a domain: how a thread of a child process takes turns with the host. The CPU's
 * child.c includes this after its `struct channel`.
 *
 * Each change of `turn` is a sequentially consistent exchange, and each wait for it ends
 * with such a load. That orders all other fields, also on a CPU that reorders stores.
 */
#include <linux/futex.h>
#include <time.h>

#define SET_SYSCALL_USER_DISPATCH 59
/* The `si_code` of a system call that a filter has trapped, and of one that dispatch has. */
enum { BY_FILTER = 1, BY_DISPATCH = 2 };

HIDDEN long sdrad_child_syscall(const long call[7]);
HIDDEN extern const char sdrad_child_allowed[], sdrad_child_allowed_end[];

/* Makes a call whose wait a kick ends with SYSCALL_INTERRUPTED. child.c defines it. */
static long make_waiting_call(const long call[7]);

static long call4(long number, long a, long b, long c, long d)
{
    const long call[7] = {number, a, b, c, d, 0, 0};
    return sdrad_child_syscall(call);
}

static struct channel *own_channel(void)
{
    return (struct channel *)((uintptr_t)__builtin_frame_address(0) & -CHILD_SLOT);
}

/* The rest of the slot. */
static stack_t own_stack(void)
{
    return (stack_t){.ss_sp = own_channel() + 1, .ss_size = CHILD_SLOT - CHANNEL_SIZE};
}

static void prepare_thread(void)
{
    stack_t stack = own_stack();
    call4(SYS_sigaltstack, (long)&stack, 0, 0, 0);
    /*
     * A filter of the host's that kills outranks the child's, and would kill for a
     * hypercall. Dispatch, where the kernel has it, comes before every filter.
     */
    call4(SYS_prctl, SET_SYSCALL_USER_DISPATCH, 1, (long)sdrad_child_allowed,
          sdrad_child_allowed_end - sdrad_child_allowed);
}

/* Gives the host its turn, and waits for the next. */
static void exchange(struct channel *channel)
{
    uint32_t spin = channel->spin;
    uint64_t until = spin ? read_ticks() + spin : 0;
    if (atomic_exchange(&channel->turn, 0) & TURN_ASLEEP)
        call4(SYS_futex, (long)&channel->turn, FUTEX_WAKE, 1, 0);
    for (unsigned turn; !((turn = channel->turn) & TURN_CHILD);) {
        if (spin && read_ticks() < until)
            relax();
        else if (atomic_compare_exchange_strong(&channel->turn, &turn, TURN_ASLEEP))
            call4(SYS_futex, (long)&channel->turn, FUTEX_WAIT, TURN_ASLEEP, 0);
    }
}

/* Makes the system calls that the host asks for, until it is time to run the domain. */
static void await_work(struct channel *channel)
{
    uint64_t kick = BIT(SIGURG), before = 0;
    for (exchange(channel); channel->asks; exchange(channel)) {
        call4(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&kick, (long)&before, sizeof kick);
        channel->result = make_waiting_call(channel->call);
        call4(SYS_rt_sigprocmask, SIG_SETMASK, (long)&before, 0, sizeof kick);
    }
}

static bool encloses(const uintptr_t range[2], uintptr_t start, size_t length)
{
    return start >= range[0] && start <= range[1] && length <= range[1] - start;
}

/* Whether the monitor has let the kernel write there. */
static bool is_target(const struct syscall_cache *cache, uintptr_t start, size_t length)
{
    bool found = false;
    for (int i = 0; i < CACHE_TARGETS; i++)
        found |= encloses(cache->targets[i], start, length);
    return found;
}

/* Whether the monitor has left this `clock_nanosleep` to the thread. */
static bool is_own_sleep(const struct syscall_cache *cache, long clock, uintptr_t left)
{
    return cache->control && (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) &&
           (!left || is_target(cache, left, sizeof(struct timespec)));
}
