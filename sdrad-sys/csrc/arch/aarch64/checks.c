/* Compiler: asserts layout.h against the system's headers. It has no code. */
#include "../../sdrad.h"

#include <linux/audit.h>

SAME(sizeof(siginfo_t), FRAME_UCONTEXT);
AT(ucontext_t, uc_stack, FRAME_STACK - FRAME_UCONTEXT);
AT(ucontext_t, uc_sigmask, FRAME_MASK - FRAME_UCONTEXT);
AT(ucontext_t, uc_mcontext.regs, FRAME_REGS - FRAME_UCONTEXT);
AT(ucontext_t, uc_mcontext.pstate, FRAME_REGS - FRAME_UCONTEXT + 8 * (REGISTERS - 1));
AT(ucontext_t, uc_mcontext.__reserved, FRAME_RECORDS - FRAME_UCONTEXT);
SAME(sizeof(ucontext_t), FRAME_SIZE - FRAME_UCONTEXT);

SAME(FLOATS_MAGIC, FPSIMD_MAGIC);
SAME(FLOATS_SIZE, sizeof(struct fpsimd_context));
SAME(TRAP_ARCH, AUDIT_ARCH_AARCH64);
