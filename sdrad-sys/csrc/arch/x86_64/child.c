/*
 * Inside a domain: the runtime's part in the child process of the process back end.
 *
 * The child keeps nothing of the host but its read-only segments, so this code
 * uses no libc, no TLS and no writable global. Each thread has a slot of shared
 * memory, with its channel at the start and its stack at the end. The first
 * thread makes system calls for the host. The others wait in a signal handler,
 * and run the domain by returning from it.
 */
#include "../../sdrad.h"

#include <asm/prctl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/prctl.h>

/* src/arch/x86_64/child.rs mirrors and documents this struct. */
struct channel {
    atomic_uint turn;
    uint32_t spin;
    int32_t id;
    uint8_t fresh;
    uint8_t has_fsgsbase;
    uint8_t asks;
    int32_t signal;
    int32_t code;
    uint32_t arch;
    uintptr_t address;
    uintptr_t fs;
    uintptr_t loaded_fs;
    long result;
    long call[7];
    greg_t regs[NGREG];
    _Alignas(CHANNEL_XSAVE) char xsave[CHANNEL_SIZE - CHANNEL_XSAVE];
};
AT(channel, turn, CHANNEL_TURN);
AT(channel, spin, CHANNEL_SPIN);
AT(channel, id, CHANNEL_ID);
AT(channel, fresh, CHANNEL_FRESH);
AT(channel, has_fsgsbase, CHANNEL_HAS_FSGSBASE);
AT(channel, asks, CHANNEL_ASKS);
AT(channel, signal, CHANNEL_SIGNAL);
AT(channel, code, CHANNEL_CODE);
AT(channel, arch, CHANNEL_ARCH);
AT(channel, address, CHANNEL_ADDRESS);
AT(channel, fs, CHANNEL_FS);
AT(channel, loaded_fs, CHANNEL_LOADED_FS);
AT(channel, result, CHANNEL_RESULT);
AT(channel, call, CHANNEL_CALL);
AT(channel, regs, CHANNEL_REGS);
AT(channel, xsave, CHANNEL_XSAVE);
_Static_assert(sizeof(struct channel) == CHANNEL_SIZE, "channel size");

HIDDEN long sdrad_child_syscall(const long call[7]);
HIDDEN _Noreturn void sdrad_child_return(void);
HIDDEN void sdrad_child_allowed(void);

#define SET_SYSCALL_USER_DISPATCH 59
/* The `si_code` of a system call that a filter has trapped, and of one that dispatch has. */
enum { BY_FILTER = 1, BY_DISPATCH = 2 };

static long call4(long number, long a, long b, long c, long d)
{
    const long call[7] = {number, a, b, c, d, 0, 0};
    return sdrad_child_syscall(call);
}

static struct channel *own_channel(void)
{
    return (struct channel *)((uintptr_t)__builtin_frame_address(0) & -CHILD_SLOT);
}

/*
 * The kernel's signal at the host's death is not sent if the host has given up
 * its privileges meanwhile, so the first thread also checks its parent's id.
 */
static void end_if_orphaned(long host)
{
    if (host && call4(SYS_getppid, 0, 0, 0, 0) != host)
        call4(SYS_exit_group, 1, 0, 0, 0);
}

/* Gives the host its turn, and waits for the next. `host` is 0 except in the first thread. */
static void exchange(struct channel *channel, long host)
{
    volatile long second[2] = {1, 0};
    uint64_t until = __builtin_ia32_rdtsc() + channel->spin;
    if (atomic_exchange(&channel->turn, 0) & TURN_ASLEEP)
        call4(SYS_futex, (long)&channel->turn, FUTEX_WAKE, 1, 0);
    for (unsigned turn; !((turn = channel->turn) & TURN_CHILD);) {
        if (__builtin_ia32_rdtsc() < until)
            __builtin_ia32_pause();
        else if (atomic_compare_exchange_strong(&channel->turn, &turn, TURN_ASLEEP) &&
                 call4(SYS_futex, (long)&channel->turn, FUTEX_WAIT, TURN_ASLEEP,
                       host ? (long)second : 0) != 0)
            end_if_orphaned(host);
    }
}

HIDDEN int sdrad_child_main(struct channel *channel)
{
    call4(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0);
    long host = channel->id;
    end_if_orphaned(host);
    for (;;) {
        exchange(channel, host);
        channel->result = sdrad_child_syscall(channel->call);
    }
}

HIDDEN _Noreturn void sdrad_child_thread(void)
{
    char *slot = (char *)own_channel();
    stack_t stack = {.ss_sp = slot + CHANNEL_SIZE, .ss_size = CHILD_SLOT - CHANNEL_SIZE};
    uint64_t mask = ~OWN_SIGNALS;
    /* Another thread may have had this slot. */
    own_channel()->loaded_fs = ~(uintptr_t)0;
    call4(SYS_sigaltstack, (long)&stack, 0, 0, 0);
    call4(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof mask);
    /*
     * A filter of the host's that kills outranks the child's, and would kill for a
     * hypercall. Dispatch, where the kernel has it, comes before every filter.
     */
    call4(SYS_prctl, SET_SYSCALL_USER_DISPATCH, 1, (long)sdrad_child_allowed, 1);
    sdrad_child_return();
}

static void load_fs(struct channel *channel)
{
    if (channel->has_fsgsbase)
        __asm__ volatile("wrfsbase %0" : : "r"(channel->fs));
    else if (channel->fs != channel->loaded_fs)
        call4(SYS_arch_prctl, ARCH_SET_FS, (long)(channel->loaded_fs = channel->fs), 0, 0);
}

HIDDEN void sdrad_child_stop(int signal, siginfo_t *info, ucontext_t *uc)
{
    struct channel *channel = own_channel();
    greg_t *regs = uc->uc_mcontext.gregs;
    char *floats = (char *)uc->uc_mcontext.fpregs;
    const struct _fpx_sw_bytes *layout = (const void *)(floats + XSAVE_SW_BYTES);
    size_t size = layout->magic1 == FP_XSTATE_MAGIC1 ? layout->xstate_size : XSAVE_HEADER;
    size = size < sizeof channel->xsave ? size : sizeof channel->xsave;

    move_bytes(channel->regs, regs, sizeof channel->regs);
    if (regs[REG_RIP] != (greg_t)sdrad_child_return)
        move_bytes(channel->xsave, floats, size);
    if (channel->has_fsgsbase)
        __asm__ volatile("rdfsbase %0" : "=r"(channel->fs));
    channel->signal = signal;
    channel->code = signal == SIGSYS && info->si_code == BY_DISPATCH ? BY_FILTER : info->si_code;
    channel->arch = info->si_arch;
    channel->address = (uintptr_t)info->si_addr;
    /* The domain may have changed the FS base, so the next call must load it again. */
    if (signal != SIGSYS && regs[REG_RIP] != (greg_t)sdrad_child_return)
        channel->loaded_fs = ~(uintptr_t)0;

    for (exchange(channel, 0); channel->asks; exchange(channel, 0))
        channel->result = sdrad_child_syscall(channel->call);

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
