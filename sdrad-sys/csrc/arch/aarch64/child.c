/*
 * Inside a domain: the runtime's part in the child process of the process back end.
 *
 * The child keeps nothing of the host but its read-only segments, so this code
 * uses no libc, no TLS and no writable global. Each thread has a slot of shared
 * memory, with its channel at the start and its stack at the end.
 *
 * No register is spare that could lead to the channel. So a thread stops only by a
 * signal, whose stack names the slot. It goes on only by `sigreturn`, from a frame
 * that lies in the channel.
 */
#include "../../sdrad.h"

#include <errno.h>
#include <stdatomic.h>

/* A signal frame whose records all lie beyond an `extra_context`, where they may have any size. */
struct frame {
    _Alignas(16) char before_stack[FRAME_STACK];
    stack_t stack;
    uint64_t mask;
    char before_regs[FRAME_REGS - FRAME_MASK - 8];
    unsigned long long regs[REGISTERS];
    _Alignas(16) struct extra_context extra;
    uint64_t end[2];
    char records[CHANNEL_SIZE - CHANNEL_RECORDS];
};

/* src/arch/aarch64/channel.rs mirrors and documents this struct. */
struct channel {
    atomic_uint turn;
    uint32_t spin;
    uint8_t fresh;
    uint8_t asks;
    uint8_t waited;
    volatile bool is_kicked;
    int32_t signal;
    int32_t code;
    uint32_t arch;
    uintptr_t address;
    uint64_t syndrome;
    uintptr_t thread_pointer;
    long result;
    long call[7];
    uint64_t calls;
    size_t records_size;
    struct syscall_cache cache;
    uint8_t kinds[CACHE_NUMBERS];
    struct frame frame;
};
AT(channel, turn, CHANNEL_TURN);
AT(channel, spin, CHANNEL_SPIN);
AT(channel, fresh, CHANNEL_FRESH);
AT(channel, asks, CHANNEL_ASKS);
AT(channel, waited, CHANNEL_WAITED);
AT(channel, signal, CHANNEL_SIGNAL);
AT(channel, code, CHANNEL_CODE);
AT(channel, arch, CHANNEL_ARCH);
AT(channel, address, CHANNEL_ADDRESS);
AT(channel, syndrome, CHANNEL_SYNDROME);
AT(channel, thread_pointer, CHANNEL_THREAD_POINTER);
AT(channel, result, CHANNEL_RESULT);
AT(channel, call, CHANNEL_CALL);
AT(channel, calls, CHANNEL_CALLS);
AT(channel, records_size, CHANNEL_RECORDS_SIZE);
AT(channel, cache, CHANNEL_CACHE);
AT(channel, kinds, CHANNEL_KINDS);
AT(channel, frame, CHANNEL_FRAME);
AT(channel, frame.regs, CHANNEL_REGS);
AT(channel, frame.extra, CHANNEL_FRAME + FRAME_RECORDS);
AT(channel, frame.records, CHANNEL_RECORDS);
SAME(sizeof(struct channel), CHANNEL_SIZE);

#include "../../child_turns.h"

HIDDEN long sdrad_child_wait(const long call[7]);
HIDDEN _Noreturn void sdrad_child_resume(struct frame *frame, uintptr_t thread_pointer);
HIDDEN extern const char sdrad_child_waiting[], sdrad_child_returned[];

/* The length of every instruction, and that of the empty record which ends a list. */
enum { INSTRUCTION = 4, END = 16 };

static long make_waiting_call(const long call[7])
{
    return sdrad_child_wait(call);
}

/* `volatile` keeps the compiler from calling libc. With no source it writes zeros. */
static void copy_words(void *to, const void *from, size_t size)
{
    typedef uint64_t __attribute__((may_alias)) word;
    for (size_t index = 0; index < size / sizeof(word); index++)
        ((volatile word *)to)[index] = from ? ((const word *)from)[index] : 0;
}

/* Waits for the host, and goes on from the registers that it has left in the channel. */
static _Noreturn void await_registers(struct channel *channel)
{
    struct frame *frame = &channel->frame;
    await_work(channel);
    if (channel->fresh) {
        copy_words(frame->records, NULL, FLOATS_SIZE);
        *(volatile struct _aarch64_ctx *)frame->records = (struct _aarch64_ctx){FLOATS_MAGIC, FLOATS_SIZE};
    }
    size_t size = channel->fresh ? FLOATS_SIZE : channel->records_size;
    copy_words(frame->records + size, NULL, END);
    frame->stack = own_stack();
    frame->mask = ~OWN_SIGNALS;
    frame->extra.head = (struct _aarch64_ctx){EXTRA_MAGIC, sizeof frame->extra};
    frame->extra.datap = (uintptr_t)frame->records;
    frame->extra.size = size + END;
    frame->end[0] = 0;
    sdrad_child_resume(frame, channel->thread_pointer);
}

HIDDEN _Noreturn void sdrad_child_thread(void)
{
    prepare_thread();
    own_channel()->signal = CHILD_RETURNED;
    await_registers(own_channel());
}

/* Keeps every record of registers, SVE's and SME's too. Returns whether there was room. */
static bool save_records(struct channel *channel, const ucontext_t *uc)
{
    const struct _aarch64_ctx *record = (const void *)uc->uc_mcontext.__reserved;
    size_t size = 0;
    channel->syndrome = 0;
    while (record->magic) {
        const void *next = (const char *)record + record->size;
        if (record->magic == EXTRA_MAGIC) {
            next = (const void *)((const struct extra_context *)record)->datap;
        } else if (record->magic == ESR_MAGIC) {
            channel->syndrome = ((const struct esr_context *)record)->esr;
        } else if (record->size <= sizeof channel->frame.records - END - size) {
            copy_words(channel->frame.records + size, record, record->size);
            channel->records_size = size += record->size;
        } else {
            return false;
        }
        record = next;
    }
    return true;
}

/*
 * Whether the monitor has approved a call like this. Nothing rests on the answer but the call's
 * meaning: the kernel finds only the instance's memory here, and the granted descriptors.
 */
static bool is_approved(const struct channel *channel, const long call[7])
{
    const struct syscall_cache *cache = &channel->cache;
    if (call[0] == SYS_clock_nanosleep)
        return is_own_sleep(cache, call[1], call[4]);
    bool is_granted = false;
    for (int i = 0; i < CACHE_DESCRIPTORS; i++)
        is_granted |= cache->descriptors[i] == (int)call[1];
    if (!cache->control || !is_granted || (unsigned long)call[0] >= CACHE_NUMBERS)
        return false;
    switch (channel->kinds[call[0]]) {
    case CACHE_SEND:
        return !call[5] && !(call[4] & LINUX_MSG_ZEROCOPY) && encloses(cache->own, call[2], call[3]);
    case CACHE_SOURCE:
        return encloses(cache->own, call[2], call[3]);
    case CACHE_RECEIVE:
        return !call[5] && is_target(cache, call[2], call[3]);
    case CACHE_TARGET:
        return is_target(cache, call[2], call[3]);
    default:
        return false;
    }
}

/* Makes the trapped call if it is approved. Returns whether the thread is to stop as if kicked. */
static bool make_own_call(struct channel *channel, ucontext_t *uc, bool *is_made)
{
    unsigned long long *x = uc->uc_mcontext.regs;
    const long call[7] = {(uint32_t)x[8], x[0], x[1], x[2], x[3], x[4], x[5]};
    uint64_t kick = BIT(SIGURG);
    if (!is_approved(channel, call))
        return false;
    channel->is_kicked = false;
    call4(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&kick, 0, sizeof kick);
    long result = channel->is_kicked ? SYSCALL_RESTART : sdrad_child_wait(call);
    call4(SYS_rt_sigprocmask, SIG_BLOCK, (long)&kick, 0, sizeof kick);
    if (result == SYSCALL_RESTART || result == SYSCALL_INTERRUPTED || result == -EINTR) {
        channel->waited = result == -EINTR ? WAITED_FAILS : result == SYSCALL_RESTART ? 0 : WAITED_RESTARTS;
        IP_OF(uc) -= INSTRUCTION;
        return true;
    }
    /* The monitor repeats a sleep that has failed. */
    if (call[0] == SYS_clock_nanosleep && result)
        return false;
    x[0] = result;
    channel->calls++;
    *is_made = true;
    return channel->is_kicked;
}

HIDDEN void sdrad_child_signal(int signal, siginfo_t *info, ucontext_t *uc)
{
    struct channel *channel = own_channel();
    bool is_sent = signal == SIGURG || info->si_code <= 0;
    /* On its own stack the thread is not running the domain. The host repeats a kick. */
    if (is_sent && SP_OF(uc) - (uintptr_t)channel <= CHILD_SLOT) {
        channel->is_kicked = true;
        if (IP_OF(uc) == (uintptr_t)sdrad_child_waiting) {
            IP_OF(uc) += INSTRUCTION;
            uc->uc_mcontext.regs[0] = SYSCALL_INTERRUPTED;
        }
        return;
    }
    channel->waited = 0;
    channel->code = info->si_code;
    channel->arch = info->si_arch;
    channel->address = (uintptr_t)info->si_addr;
    if (signal == SIGSYS && !is_sent) {
        bool is_made = false;
        channel->code = BY_FILTER;
        /* The kernel steps back if the first argument looks like its own request for a restart. */
        IP_OF(uc) = (uintptr_t)info->si_call_addr;
        if (make_own_call(channel, uc, &is_made))
            signal = SIGURG;
        else if (is_made)
            return;
    } else if (signal == SIGILL && !is_sent && IP_OF(uc) == (uintptr_t)sdrad_child_returned) {
        channel->signal = CHILD_RETURNED;
        channel->result = uc->uc_mcontext.regs[0];
        await_registers(channel);
    } else if (signal == SIGILL && !is_sent && *(const uint32_t *)IP_OF(uc) == HYPERCALL) {
        signal = SIGSYS;
        channel->code = BY_FILTER;
        channel->arch = TRAP_ARCH;
        IP_OF(uc) += INSTRUCTION;
    }
    /* A thread must not go on with some of its registers. */
    if (!save_records(channel, uc)) {
        signal = SIGILL;
        channel->code = ILL_COPROC;
    }
    copy_words(channel->frame.regs, uc->uc_mcontext.regs, sizeof channel->frame.regs);
    __asm__ volatile("mrs %0, tpidr_el0" : "=r"(channel->thread_pointer));
    channel->signal = signal;
    await_registers(channel);
}
