/*
 * Host, and signal context for sdrad_sample_defer: shows a domain's frames to the
 * host's handler for SIGPROF.
 *
 * A profiler unwinds with the host's tables, and trusts the stack. So it never
 * sees a domain's. The monitor unwinds a copy, and the handler gets a stack that
 * is built here: the same frames in the host's copy of the code, holding nothing
 * but return addresses and frame pointers, on top of the host's real frames.
 */
#include "sdrad.h"

#include <string.h>

/* The room for one sample's frames. A frame that does not fit loses its name. */
#define ROOM (128 << 10)
#define MOST_FRAMES 256
#define WORD sizeof(uintptr_t)

/* src/tools.rs mirrors and documents this struct. */
struct frame {
    uintptr_t address;
    size_t size;
    size_t saved_return;
    size_t saved_fp;
    bool uses_fp;
};

typedef void builder(const struct frame *, size_t, uintptr_t);
HIDDEN void sdrad_domain_call(const struct frame *, size_t, builder *);
HIDDEN void sdrad_sample_signal(int, siginfo_t *, ucontext_t *, uintptr_t handler);
HIDDEN extern const char sdrad_domain_called[], sdrad_unnamed_domain_code[];

/* Returns whether the monitor will run the handler for this signal, which has stopped a domain. */
bool sdrad_sample_defer(struct sdrad_thread *thread, int signal, const siginfo_t *info)
{
    if (signal != SIGPROF || !(common()->handled_signals & BIT(SIGPROF)))
        return false;
    locals_of(thread)->owed_sample = *info;
    return true;
}

HIDDEN void sdrad_sample_request(void)
{
    sdrad_locals.owed_sample = (siginfo_t){.si_signo = SIGPROF, .si_code = SI_KERNEL};
}

HIDDEN bool sdrad_sample_is_due(void)
{
    return sdrad_locals.owed_sample.si_signo != 0;
}

/* The runtime's threads block all signals, so the kernel would charge another for their time. */
HIDDEN void sdrad_sample_this_thread(void)
{
    static __thread bool is_unblocked;
    uint64_t mask = BIT(SIGPROF);
    if (!is_unblocked)
        raw_syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&mask, 0, sizeof mask);
    is_unblocked = true;
}

static bool fits(struct frame frame, bool is_innermost, size_t room)
{
    /* An epilogue has popped what its rules still name. */
    size_t reach = frame.size + (is_innermost ? RED_ZONE : 0);
    bool saves_fp = frame.saved_fp && frame.saved_fp <= reach && frame.saved_fp != frame.saved_return;
    bool returns = frame.saved_return ? frame.saved_return <= frame.size : is_innermost;
    return returns && frame.size <= room && frame.size % LEAST_FRAME == 0 &&
           (frame.saved_return | frame.saved_fp) % WORD == 0 &&
           (saves_fp || (!frame.saved_fp && !frame.uses_fp));
}

static void run_handler(ucontext_t *uc)
{
    uint64_t mask = swap_mask(~UINT64_C(0));
    siginfo_t info = sdrad_locals.owed_sample;
    struct action action = sdrad_action_get(SIGPROF);
    sdrad_locals.owed_sample.si_signo = 0;
    if (is_function(action.handler) && !(mask & BIT(SIGPROF))) {
        if (action.flags & SA_RESETHAND)
            sdrad_action_swap(SIGPROF, &(struct action){0}, NULL);
        uc->uc_sigmask.__val[0] = mask;
        swap_mask(mask | (action.mask & ~OWN_SIGNALS) | BIT(SIGPROF));
        sdrad_sample_signal(SIGPROF, &info, uc, action.handler);
    }
    swap_mask(mask);
}

/* `fp` is the frame pointer of sdrad_domain_call. */
static void build(const struct frame *frames, size_t count, uintptr_t fp)
{
    /* Any frame may turn out to be an unnamed one. */
    size_t size = RED_ZONE + count * LEAST_FRAME, room = ROOM;
    for (size_t index = count; index-- > 0;) {
        if (fits(frames[index], index == 0, room))
            room -= frames[index].size, size += frames[index].size;
    }
    _Alignas(16) uintptr_t stack[size / WORD + 1];
    memset(stack, 0, sizeof stack);

    uintptr_t sp = (uintptr_t)stack + size, ip = (uintptr_t)sdrad_domain_called;
    uintptr_t unsaved_return = 0;
    room = ROOM;
    for (size_t index = count; index-- > 0;) {
        struct frame frame = frames[index];
        if (fits(frame, index == 0, room))
            room -= frame.size;
        else
            frame = (struct frame){(uintptr_t)sdrad_unnamed_domain_code, LEAST_FRAME, WORD, 0, false};
        *(frame.saved_return ? (uintptr_t *)(sp - frame.saved_return) : &unsaved_return) = ip;
        if (frame.saved_fp)
            *(uintptr_t *)(sp - frame.saved_fp) = fp;
        sp -= frame.size;
        fp = frame.uses_fp ? sp : fp;
        /* An unwinder looks one byte before a return address. */
        ip = frame.address + (index != 0);
    }

    ucontext_t uc = {0};
    IP_OF(&uc) = ip;
    SP_OF(&uc) = sp;
    FP_OF(&uc) = fp;
    complete_sample(&uc, unsaved_return);
    run_handler(&uc);
}

/* Runs the handler as if the signal had come in `frames`, of which the first is the innermost. */
HIDDEN void sdrad_sample_deliver(const struct frame *frames, size_t count)
{
    sdrad_domain_call(frames, count < MOST_FRAMES ? count : MOST_FRAMES, build);
}
