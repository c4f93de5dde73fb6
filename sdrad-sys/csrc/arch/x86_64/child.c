/*
 * Inside a domain: the runtime's part in the child process of the process back end.
 *
 * The child keeps nothing of the host but its read-only segments, so this code
 * uses no libc, no TLS and no writable global. Each thread has a slot of shared
 * memory, with its channel at the start and its stack at the end. A thread that
 * has trapped waits in the signal handler, and goes on by returning from it.
 * One whose function has returned waits in sdrad_child_idle.
 */
#include "../../sdrad.h"

#include <asm/prctl.h>
#include <errno.h>
#include <linux/audit.h>
#include <stdatomic.h>

/* src/arch/x86_64/channel.rs mirrors and documents this struct. */
struct channel {
    atomic_uint turn;
    uint32_t spin;
    _Alignas(4) char padding[4];
    uint8_t fresh;
    uint8_t has_fsgsbase;
    uint8_t asks;
    uint8_t waited;
    int32_t signal;
    int32_t code;
    uint32_t arch;
    uintptr_t address;
    uintptr_t fs;
    uintptr_t loaded_fs;
    long result;
    long call[7];
    greg_t regs[NGREG];
    const void *patched_call;
    struct channel *self;
    greg_t return_address;
    greg_t number;
    uint64_t calls;
    char to_cache[CHANNEL_CACHE - CHANNEL_CALLS - 8];
    struct syscall_cache cache;
    char kinds[CHANNEL_XSAVE - CHANNEL_KINDS];
    char xsave[CHANNEL_SIZE - CHANNEL_XSAVE];
};
AT(channel, turn, CHANNEL_TURN);
AT(channel, spin, CHANNEL_SPIN);
AT(channel, fresh, CHANNEL_FRESH);
AT(channel, has_fsgsbase, CHANNEL_HAS_FSGSBASE);
AT(channel, asks, CHANNEL_ASKS);
AT(channel, waited, CHANNEL_WAITED);
AT(channel, signal, CHANNEL_SIGNAL);
AT(channel, code, CHANNEL_CODE);
AT(channel, arch, CHANNEL_ARCH);
AT(channel, address, CHANNEL_ADDRESS);
AT(channel, fs, CHANNEL_FS);
AT(channel, loaded_fs, CHANNEL_LOADED_FS);
AT(channel, result, CHANNEL_RESULT);
AT(channel, call, CHANNEL_CALL);
AT(channel, regs, CHANNEL_REGS);
AT(channel, patched_call, CHANNEL_PATCHED_CALL);
AT(channel, self, CHANNEL_SELF);
AT(channel, return_address, CHANNEL_RETURN);
AT(channel, number, CHANNEL_NUMBER);
AT(channel, calls, CHANNEL_CALLS);
AT(channel, cache, CHANNEL_CACHE);
AT(channel, cache.targets, CHANNEL_REGS + CONTEXT_CACHE_TARGETS);
AT(channel, kinds, CHANNEL_KINDS);
AT(channel, xsave, CHANNEL_XSAVE);
_Static_assert(sizeof(struct channel) == CHANNEL_SIZE, "channel size");

#include "../../child_turns.h"

HIDDEN _Noreturn void sdrad_child_start(void);
HIDDEN _Noreturn void sdrad_child_load(void);
HIDDEN extern const char sdrad_child_made[], sdrad_child_returned[],
    sdrad_child_patched_call[], sdrad_child_patched_saved[], sdrad_child_patched_syscall[],
    sdrad_child_patched_made[], sdrad_child_patched_refused[];

static long make_waiting_call(const long call[7])
{
    return sdrad_child_syscall(call);
}

/* Lets a patched call, and the return from a function, find the channel. */
static void anchor(struct channel *channel)
{
    channel->self = channel;
    channel->patched_call = sdrad_child_patched_call;
    channel->loaded_fs = ~(uintptr_t)0;
    call4(SYS_arch_prctl, ARCH_SET_GS, (long)channel - CHANNEL_GS_OFFSET, 0, 0);
}

static void load_fs(struct channel *channel)
{
    if (channel->has_fsgsbase)
        __asm__ volatile("wrfsbase %0" : : "r"(channel->fs));
    else if (channel->fs != channel->loaded_fs)
        call4(SYS_arch_prctl, ARCH_SET_FS, (long)(channel->loaded_fs = channel->fs), 0, 0);
}

HIDDEN _Noreturn void sdrad_child_idle(long result)
{
    struct channel *channel = own_channel();
    channel->signal = CHILD_RETURNED;
    channel->result = result;
    await_work(channel);
    if (!channel->fresh)
        sdrad_child_load();
    load_fs(channel);
    sdrad_child_start();
}

HIDDEN _Noreturn void sdrad_child_thread(void)
{
    uint64_t mask = ~OWN_SIGNALS;
    anchor(own_channel());
    prepare_thread();
    call4(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof mask);
    sdrad_child_idle(0);
}

/* Moves a thread that a signal has found in a patched call to before or after its call site. */
static void leave_patched_call(struct channel *channel, greg_t *regs)
{
    const char *ip = (const char *)regs[REG_RIP];
    if (ip < sdrad_child_patched_call || ip >= sdrad_child_allowed_end)
        return;
    if (ip < sdrad_child_patched_saved) {
        regs[REG_RIP] = regs[REG_RCX] - 2;
        return;
    }
    bool is_made = ip >= sdrad_child_patched_made && ip < sdrad_child_patched_refused;
    if (is_made && regs[REG_RAX] != -EINTR) {
        regs[REG_RIP] = channel->return_address;
        return;
    }
    if (is_made || (ip == sdrad_child_patched_syscall && regs[REG_RCX]))
        channel->waited = is_made ? WAITED_FAILS : WAITED_RESTARTS;
    regs[REG_RIP] = channel->return_address - 2;
    regs[REG_RAX] = channel->number;
    regs[REG_RDX] = channel->regs[REG_RDX];
}

/* Whether the trapped call is a sleep that the monitor has left to this thread. */
static bool may_sleep(const struct channel *channel, const siginfo_t *info, const greg_t *regs)
{
    return info->si_arch == AUDIT_ARCH_X86_64 && regs[REG_RAX] == SYS_clock_nanosleep &&
           is_own_sleep(&channel->cache, regs[REG_RDI], regs[REG_R10]);
}

/* A kick ends it. After a failure signals are blocked again, and else they stay open until the return. */
static long sleep_here(const greg_t *regs)
{
    uint64_t kick = BIT(SIGURG);
    call4(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&kick, 0, sizeof kick);
    long result = call4(SYS_clock_nanosleep, regs[REG_RDI], regs[REG_RSI], regs[REG_RDX], regs[REG_R10]);
    if (result)
        call4(SYS_rt_sigprocmask, SIG_BLOCK, (long)&kick, 0, sizeof kick);
    return result;
}

HIDDEN void sdrad_child_stop(int signal, siginfo_t *info, ucontext_t *uc)
{
    struct channel *channel = own_channel();
    greg_t *regs = uc->uc_mcontext.gregs;
    char *floats = (char *)uc->uc_mcontext.fpregs;
    const struct _fpx_sw_bytes *layout = (const void *)(floats + XSAVE_SW_BYTES);
    size_t size = layout->magic1 == FP_XSTATE_MAGIC1 ? layout->xstate_size : XSAVE_HEADER;
    size = size < sizeof channel->xsave ? size : sizeof channel->xsave;

    bool is_sent = signal == SIGURG || info->si_code <= 0;
    /* On its own stack the thread is not running the domain. The host repeats a kick. */
    if (is_sent && (uintptr_t)regs[REG_RSP] - (uintptr_t)channel <= CHILD_SLOT) {
        const char *ip = (const char *)regs[REG_RIP];
        /* The kernel is about to start a wait that the host has asked for again. */
        if (channel->asks && ip + 2 == sdrad_child_made && regs[REG_RCX] == (greg_t)sdrad_child_made &&
            regs[REG_RAX] == channel->call[0] && regs[REG_RDI] == channel->call[1]) {
            regs[REG_RIP] = (greg_t)sdrad_child_made;
            regs[REG_RAX] = SYSCALL_INTERRUPTED;
        }
        return;
    }
    /* The function has returned with another GS base. */
    if (signal == SIGSEGV && regs[REG_RIP] == (greg_t)sdrad_child_returned) {
        anchor(channel);
        return;
    }
    /* The monitor repeats a sleep that has failed, unless a handler of the host's has ended it. */
    long slept = signal == SIGSYS && !is_sent && may_sleep(channel, info, regs) ? sleep_here(regs) : -ENOSYS;
    if (!slept) {
        regs[REG_RAX] = 0;
        channel->calls++;
        return;
    }
    if (slept == -EINTR) {
        signal = SIGURG;
        regs[REG_RIP] -= 2;
    }
    if (regs[REG_RIP] != (greg_t)sdrad_child_load || channel->signal) {
        channel->waited = slept == -EINTR ? WAITED_FAILS : 0;
        if (is_sent)
            leave_patched_call(channel, regs);
        move_bytes(channel->regs, regs, sizeof channel->regs);
        move_bytes(channel->xsave, floats, size);
        if (channel->has_fsgsbase)
            __asm__ volatile("rdfsbase %0" : "=r"(channel->fs));
        channel->signal = signal;
        channel->code = signal == SIGSYS && info->si_code == BY_DISPATCH ? BY_FILTER : info->si_code;
        channel->arch = info->si_arch;
        channel->address = (uintptr_t)info->si_addr;
        /* The domain may have changed a base. */
        if (signal != SIGSYS)
            anchor(channel);
        await_work(channel);
    }

    move_bytes(regs, channel->regs, (REG_EFL + 1) * sizeof *regs);
    regs[REG_CSGSFS] = (greg_t)USER_SS << 48 | USER_CS;
    if (channel->fresh) {
        *(volatile uint64_t *)floats = X87_INITIAL;
        uc->uc_mcontext.fpregs->mxcsr = MXCSR_INITIAL;
        if (size > XSAVE_HEADER)
            *(volatile uint64_t *)(floats + XSAVE_HEADER) = 0;
    } else {
        move_bytes(floats, channel->xsave, XSAVE_SW_BYTES);
        move_bytes(floats + XSAVE_HEADER, channel->xsave + XSAVE_HEADER, size - XSAVE_HEADER);
    }
    load_fs(channel);
}
