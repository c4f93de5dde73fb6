/*
 * Signal context: decides whether a signal is for a
 * domain, the runtime or the host. gate.S has a drawing of the gate's states.
 *
 * A signal that stops a domain only saves the registers and leaves through the
 * gate. All others behave as if the host's own action were installed.
 *
 * Where the kernel allows, a fault blocks no signal, which saves each rewind a
 * system call. Another signal may then arrive while the fault is being saved,
 * and is handled as if it had come in the monitor. Every other handler runs
 * with all signals blocked.
 *
 * A thread that runs hardened domains has a signal stack with SS_AUTODISARM. The
 * kernel then starts every frame at the top of that stack, wherever the domain
 * has pointed rsp, and disables the stack until sigreturn.
 */
#include "../../sdrad.h"

#include <string.h>

struct sdrad_runtime sdrad_runtime;
HIDDEN uint32_t sdrad_sealed_keys, sdrad_view_key;

HIDDEN extern const char sdrad_gate_entering[],
    sdrad_gate_entering_end[], sdrad_gate_entering_attention[], sdrad_gate_exit_end[],
    sdrad_gate_resuming[], sdrad_gate_resuming_end[], sdrad_gate_attention[], sdrad_syscall_begin[],
    sdrad_syscall_end[], sdrad_syscall_cancel[], sdrad_gate_calling[],
    sdrad_gate_calling_switched[], sdrad_gate_calling_end[], sdrad_copy[], sdrad_copy_failed[],
    sdrad_gate_cached[], sdrad_gate_cached_end[], sdrad_gate_cached_cancel[],
    sdrad_gate_exit[], sdrad_signal_leave_end[];
HIDDEN _Noreturn void sdrad_signal_leave(void);

struct delivery {
    struct sdrad_thread *thread;
    /* The FS base to return to, if it was not the host's. */
    uintptr_t fs;
};
typedef void step(int, siginfo_t *, ucontext_t *, struct delivery);
HIDDEN _Noreturn void sdrad_signal_move(int, siginfo_t *, ucontext_t *, struct delivery, step *);

static const struct _fpx_sw_bytes *xsave_layout(const ucontext_t *uc)
{
    return (const void *)((const char *)uc->uc_mcontext.fpregs + XSAVE_SW_BYTES);
}

static struct sdrad_gate_page *gate_page_of(struct sdrad_thread *thread)
{
    return (struct sdrad_gate_page *)((char *)thread + GATE_PAGE_OFFSET);
}

static uint32_t *interrupted_pkru(const ucontext_t *uc)
{
    return (uint32_t *)((char *)uc->uc_mcontext.fpregs + sdrad_runtime.pkru_offset);
}

/* Without keys no domain runs in this process, so the base never needs to change. */
static uintptr_t read_fs(void)
{
    uintptr_t base = 0;
    if (sdrad_runtime.keep_mask != NO_KEYS)
        __asm__ volatile("rdfsbase %0" : "=r"(base));
    return base;
}

static void write_fs(uintptr_t base)
{
    if (sdrad_runtime.keep_mask != NO_KEYS)
        __asm__ volatile("wrfsbase %0" : : "r"(base) : "memory");
}

/* sigaltstack fails while rsp is on the signal stack, so rsp is 0 during the call. */
static void set_signal_stack(const stack_t *stack)
{
    long number = SYS_sigaltstack, saved = 0;
    __asm__ volatile("xchg %%rsp, %1; syscall; xchg %%rsp, %1"
                     : "+a"(number), "+d"(saved)
                     : "D"(stack), "S"(0L)
                     : "rcx", "r11", "memory");
}

/* tools/sdrad-gdb.py has a breakpoint here. */
HIDDEN __attribute__((noinline)) void sdrad_signal_run_host(int signal, siginfo_t *info,
                                                            ucontext_t *uc, struct delivery how)
{
    struct action action = sdrad_action_get(signal);
    struct sdrad_thread *thread = how.thread;
    if (is_function(action.handler)) {
        sdrad_note_handler(signal, action, thread);
        /* The handler may jump out and leave its mask behind. */
        struct sdrad_thread before = {0};
        struct sdrad_gate_page gate_page = {0};
        if (thread) {
            before = *thread;
            gate_page = *gate_page_of(thread);
            thread->armed = thread->stopping = 0;
        }
        /* A handler that jumps out would also leave the signal stack disabled. */
        stack_t stack = uc->uc_stack;
        bool disarmed = thread && (stack.ss_flags & LINUX_SS_AUTODISARM);
        if (disarmed)
            set_signal_stack(&(stack_t){.ss_sp = stack.ss_sp, .ss_size = stack.ss_size});
        sdrad_call_handler(signal, info, uc, action);
        if (disarmed || before.stopping)
            swap_mask(~UINT64_C(0));
        if (disarmed)
            set_signal_stack(&stack);
        /* If the handler forked, the child's block is blank and must stay so. */
        if (thread && thread->tid) {
            /* A handler must not call a domain. In case it has, restore the gate's state. */
            if (locals_of(thread)->is_displaced && before.armed) {
                /* It was a peer's. The gate then stops at once, and the thread is armed again. */
                swap_mask(~UINT64_C(0));
                set_signal_stack(&stack);
                sdrad_peers_disarm(&stack);
                set_gate_state(thread);
                before.armed = 0;
                thread->attention = 1;
            }
            sdrad_open_keys();
            *gate_page_of(thread) = gate_page;
            thread->host_sp = before.host_sp;
            thread->context = before.context;
            thread->armed = before.armed;
            thread->stopping = before.stopping;
        }
    } else {
        sdrad_act_without_handler(signal, info, action);
    }
    if (thread && how.fs != read_fs())
        write_fs(how.fs);
}

/* Runs `next` on a copy of the kernel's frame below `top`, or on the frame itself if `top` is 0. */
static void go_on(int signal, siginfo_t *info, ucontext_t *uc, struct delivery how, uintptr_t top,
                  step *next)
{
    if (!top) {
        next(signal, info, uc, how);
        return;
    }
    uintptr_t frame = (uintptr_t)uc - sizeof(void *);
    uintptr_t fpregs = (uintptr_t)uc->uc_mcontext.fpregs;
    /* A frame that has been wiped has no size. */
    size_t size = xsave_layout(uc)->extended_size;
    uintptr_t end = fpregs + (size ? size : XSAVE_AVX_END);
    /* XRSTOR needs its area to stay aligned. */
    uintptr_t shift = (top - end) & ~(uintptr_t)63;
    memcpy((void *)(frame + shift), (void *)frame, end - frame);
    uc = (ucontext_t *)((uintptr_t)uc + shift);
    uc->uc_mcontext.fpregs = (fpregset_t)(fpregs + shift);
    sdrad_signal_move(signal, (siginfo_t *)((uintptr_t)info + shift), uc, how, next);
}

/* Runs the host's action for a signal that came while no domain was running. */
static void interrupt_host(int signal, siginfo_t *info, ucontext_t *uc, struct delivery how)
{
    uintptr_t sp = uc->uc_mcontext.gregs[REG_RSP];
    bool is_saving = how.thread && is_runtimes_stack(sp) &&
                     (how.thread->stopping || within(uc, sdrad_gate_exit, sdrad_gate_exit_end) ||
                      within(uc, sdrad_signal_leave, sdrad_signal_leave_end));
    uintptr_t top = sdrad_stack_for(signal, uc, how.thread, is_saving ? how.thread->host_sp : sp);
    if (top && is_saving) {
        /* Until sigreturn, further frames must stay below the fault that is being saved. */
        size_t room = (sp - sdrad_runtime.stacks) % (1 << STACK_SHIFT);
        set_signal_stack(&(stack_t){.ss_sp = (void *)(sp - room), .ss_size = room - RED_ZONE});
    }
    go_on(signal, info, uc, how, top, sdrad_signal_run_host);
}

static void save_registers(struct sdrad_context *context, const ucontext_t *uc, uintptr_t fs)
{
    const struct _fpx_sw_bytes *layout = xsave_layout(uc);
    uint64_t used;
    memcpy(&used, (const char *)uc->uc_mcontext.fpregs + XSAVE_HEADER, sizeof used);
    /* A component that is initial is never read back, and nor is PKRU. */
    size_t size = layout->xstate_size;
    if ((used & ~(XFEATURE_X87 | XFEATURE_SSE | XFEATURE_AVX | XFEATURE_PKRU)) == 0 &&
        size > XSAVE_AVX_END)
        size = XSAVE_AVX_END;
    size = size < context->xsave_size ? size : context->xsave_size;
    if (context->scrub & SCRUB_ON_EXIT) {
        move_bytes(context->regs, uc->uc_mcontext.gregs, sizeof context->regs);
        move_bytes(context->xsave, uc->uc_mcontext.fpregs, size);
    } else {
        memcpy(context->regs, uc->uc_mcontext.gregs, sizeof context->regs);
        memcpy(context->xsave, uc->uc_mcontext.fpregs, size);
    }
    context->xfeatures = layout->xstate_bv;
    context->only_sse = 0;
    context->fs = fs;
}

/*
 * Whether `uc` is a handler that had not yet noted that its domain has stopped.
 * A domain can be at the same place, but never with the right to write key 0.
 */
static bool is_starting_handler(const ucontext_t *uc)
{
    FOR_EACH_PEER(peer)
        if (within(uc, peer->entry, peer->entry_noted))
            return (*interrupted_pkru(uc) & 3) == 0;
    return false;
}

static void save_domain(int signal, siginfo_t *info, ucontext_t *uc, struct sdrad_context *context,
                        uintptr_t fs)
{
    bool fault = is_fault(signal, info);
    bool held_back = within(uc, sdrad_gate_entering_attention, sdrad_gate_entering_attention + 1);
    bool attention = held_back || within(uc, sdrad_gate_attention, sdrad_gate_resuming_end);
    if (!within(uc, sdrad_gate_resuming, sdrad_gate_resuming_end) || (fault && !attention))
        save_registers(context, uc, fs);
    if (held_back || (!fault && within(uc, sdrad_gate_entering, sdrad_gate_entering_end)))
        context->regs[REG_RIP] = (greg_t)sdrad_gate_entering;
    if (!fault && within(uc, sdrad_gate_exit, sdrad_gate_exit_end))
        context->regs[REG_RIP] = (greg_t)sdrad_gate_exit;
    if (within(uc, sdrad_gate_calling_switched, sdrad_gate_calling_end))
        context->regs[REG_RSP] = context->regs[REG_RAX];
    if (!fault && within(uc, sdrad_gate_calling, sdrad_gate_calling_end))
        context->regs[REG_RIP] = (greg_t)sdrad_gate_calling;

    context->signal = fault && !attention ? signal : KICK_SIGNAL;
    context->code = info->si_code;
    context->address = (uintptr_t)info->si_addr;
    context->arch = info->si_arch;
}

static bool is_private(struct sdrad_thread *thread)
{
    return gate_page_of(thread)->scrub & SCRUB_ON_EXIT;
}

/* A private domain's context has a sealed key, which the caller of the gate had open. */
static void save_privately(int signal, siginfo_t *info, ucontext_t *uc,
                           struct sdrad_thread *thread, uintptr_t fs)
{
    uint32_t pkru = read_pkru();
    sdrad_set_pkru(gate_page_of(thread)->host_pkru);
    save_domain(signal, info, uc, thread->context, fs);
    sdrad_set_pkru(pkru);
}

/* Clears all registers but those that say where the domain is. Nothing returns through this frame. */
static void wipe_frame(ucontext_t *uc)
{
    memset(uc->uc_mcontext.gregs, 0, REG_RSP * sizeof(greg_t));
    memset(uc->uc_mcontext.fpregs, 0, xsave_layout(uc)->xstate_size);
}

static bool is_hosts(int signal, const siginfo_t *info)
{
    return !is_fault(signal, info) && !is_kick(signal, info);
}

static void run_if_hosts(int signal, siginfo_t *info, ucontext_t *uc, struct sdrad_thread *thread)
{
    if (is_hosts(signal, info) && !sdrad_sample_defer(thread, signal, info)) {
        swap_mask(~UINT64_C(0));
        sdrad_signal_run_host(signal, info, uc, (struct delivery){thread, thread->host_fs});
        swap_mask(~UINT64_C(0));
    }
}

static void save(int signal, siginfo_t *info, ucontext_t *uc, struct sdrad_thread *thread,
                 uintptr_t fs)
{
    const greg_t *regs = uc->uc_mcontext.gregs;
    if (is_starting_handler(uc)) {
        /* The interrupted handler never resumes, so its work is done here. */
        ucontext_t *outer = (ucontext_t *)regs[REG_RDX];
        save((int)regs[REG_RDI], (siginfo_t *)regs[REG_RSI], outer, thread, fs);
        run_if_hosts((int)regs[REG_RDI], (siginfo_t *)regs[REG_RSI], outer, thread);
        uc->uc_sigmask.__val[0] = interrupted_mask(outer);
        uc->uc_stack = outer->uc_stack;
    } else if (is_private(thread)) {
        save_privately(signal, info, uc, thread, fs);
    } else {
        save_domain(signal, info, uc, thread->context, fs);
    }
    if (is_private(thread))
        wipe_frame(uc);
}

/* Runs the host's handler if the signal is the host's, and leaves through the gate. */
static void leave_domain(int signal, siginfo_t *info, ucontext_t *uc, struct delivery how)
{
    run_if_hosts(signal, info, uc, how.thread);
    bool blocked = !(common()->open_faults && is_fault(signal, info));
    uint64_t mask = interrupted_mask(uc) & ~OWN_SIGNALS;
    bool disarmed = uc->uc_stack.ss_flags & LINUX_SS_AUTODISARM;
    /* After the last call of each branch, the next signal may overwrite this stack. */
    if (blocked) {
        if (disarmed)
            raw_syscall(SYS_sigaltstack, (long)&uc->uc_stack, 0, 0, 0);
        raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof mask);
    } else if (disarmed) {
        raw_syscall(SYS_sigaltstack, (long)&uc->uc_stack, 0, 0, 0);
    }
    sdrad_signal_leave();
}

static void stop_domain(int signal, siginfo_t *info, ucontext_t *uc, struct delivery how)
{
    uintptr_t top = 0;
    how.thread->stopping = 1;
    save(signal, info, uc, how.thread, how.fs);
    if (is_hosts(signal, info)) {
        swap_mask(~UINT64_C(0));
        top = sdrad_stack_for(signal, uc, how.thread, how.thread->host_sp);
    }
    go_on(signal, info, uc, how, top, leave_domain);
}

bool sdrad_signal_rescue(int signal, siginfo_t *info, ucontext_t *uc)
{
    uintptr_t moved = signal == SIGILL ? sdrad_redirect(uc->uc_mcontext.gregs[REG_RIP]) : 0;
    if (moved) {
        jump(uc, (const void *)moved);
    } else if (within(uc, sdrad_copy, sdrad_copy_failed)) {
        jump(uc, sdrad_copy_failed);
    } else if (signal == SIGSEGV && info->si_code == SEGV_PKUERR && sdrad_view_key &&
               info->si_pkey == sdrad_view_key && !(*interrupted_pkru(uc) & 3)) {
        /* A view of a data domain has been sent to a thread that is older than the keys. */
        *interrupted_pkru(uc) &= ~(UINT32_C(3) << 2 * sdrad_view_key);
    } else {
        return false;
    }
    return true;
}

HIDDEN void sdrad_signal_dispatch(int signal, siginfo_t *info, ucontext_t *uc,
                                  struct sdrad_thread *thread, bool in_domain)
{
    struct delivery how = {thread, 0};
    if (!in_domain && common()->open_faults && (BIT(signal) & FAULT_SIGNALS))
        swap_mask(~UINT64_C(0));
    if (thread) {
        how.fs = read_fs();
        /* Zero in the child of a fork, until the thread is armed again. */
        if (thread->host_fs && thread->host_fs != how.fs)
            write_fs(thread->host_fs);
        if (in_domain || within(uc, sdrad_gate_resuming, sdrad_gate_resuming_end))
            stop_domain(signal, info, uc, how);
        if (signal == KICK_SIGNAL)
            thread->attention = 1;
    }

    /* A profiler would unwind from a fault that is being saved into the domain's own stack. */
    bool ours = is_kick(signal, info) ||
                (thread && thread->stopping && sdrad_sample_defer(thread, signal, info));
    if (is_fault(signal, info) && sdrad_is_rescued(signal, info, uc)) {
        ours = true;
    } else if (within(uc, sdrad_syscall_begin, sdrad_syscall_end)) {
        jump(uc, sdrad_syscall_cancel);
    } else if (within(uc, sdrad_gate_cached, sdrad_gate_cached_end)) {
        jump(uc, sdrad_gate_cached_cancel);
    } else if ((BIT(signal) & SYSCALL_SIGNALS) &&
               (within(uc, sdrad_syscall_end, sdrad_syscall_end + 1) ||
                within(uc, sdrad_gate_cached_end, sdrad_gate_cached_end + 1))) {
        /* The domain sees EPIPE or EFBIG, and the host sees nothing. */
        ours = info->si_pid == raw_getpid();
    }

    if (!ours)
        interrupt_host(signal, info, uc, how);
    else if (thread && how.fs != read_fs())
        write_fs(how.fs);
}
