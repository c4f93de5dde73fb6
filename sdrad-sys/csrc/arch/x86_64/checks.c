/* Compiler: asserts layout.h against the C structs and the system's headers. It has no code. */
#include "../../sdrad.h"

#include <linux/audit.h>

AT(sdrad_context, regs[REG_R8], CONTEXT_R8);
AT(sdrad_context, regs[REG_R9], CONTEXT_R9);
AT(sdrad_context, regs[REG_R10], CONTEXT_R10);
AT(sdrad_context, regs[REG_R11], CONTEXT_R11);
AT(sdrad_context, regs[REG_R12], CONTEXT_R12);
AT(sdrad_context, regs[REG_R13], CONTEXT_R13);
AT(sdrad_context, regs[REG_R14], CONTEXT_R14);
AT(sdrad_context, regs[REG_R15], CONTEXT_R15);
AT(sdrad_context, regs[REG_RDI], CONTEXT_RDI);
AT(sdrad_context, regs[REG_RSI], CONTEXT_RSI);
AT(sdrad_context, regs[REG_RBP], CONTEXT_RBP);
AT(sdrad_context, regs[REG_RBX], CONTEXT_RBX);
AT(sdrad_context, regs[REG_RDX], CONTEXT_RDX);
AT(sdrad_context, regs[REG_RAX], CONTEXT_RAX);
AT(sdrad_context, regs[REG_RCX], CONTEXT_RCX);
AT(sdrad_context, regs[REG_RSP], CONTEXT_RSP);
AT(sdrad_context, regs[REG_RIP], CONTEXT_RIP);
AT(sdrad_context, regs[REG_EFL], CONTEXT_FLAGS);
AT(sdrad_context, regs[REG_CSGSFS], CONTEXT_SEGMENTS);
AT(sdrad_context, regs, CONTEXT_REGS);
AT(sdrad_context, fs, CONTEXT_FS);
AT(sdrad_context, xsave, CONTEXT_XSAVE);
AT(sdrad_context, xfeatures, CONTEXT_XFEATURES);
AT(sdrad_context, xsave_size, CONTEXT_XSAVE_SIZE);
AT(sdrad_context, address, CONTEXT_ADDRESS);
AT(sdrad_context, signal, CONTEXT_SIGNAL);
AT(sdrad_context, code, CONTEXT_CODE);
AT(sdrad_context, arch, CONTEXT_ARCH);
AT(sdrad_context, scrub, CONTEXT_SCRUB);
AT(sdrad_context, only_sse, CONTEXT_ONLY_SSE);
SAME(REGISTERS, NGREG);

AT(_libc_fpstate, mxcsr, XSAVE_MXCSR);
AT(_libc_fpstate, _xmm, XSAVE_XMM);
SAME(sizeof(struct _libc_fpstate) - sizeof(struct _fpx_sw_bytes), XSAVE_SW_BYTES);
AT(_xstate, xstate_hdr, XSAVE_HEADER);
SAME(sizeof(struct _xstate), XSAVE_AVX_END);

SAME(TRAP_ARCH, AUDIT_ARCH_X86_64);

/* sample_frames.S has these offsets. */
AT(ucontext_t, uc_mcontext.gregs[REG_RBP], 120);
AT(ucontext_t, uc_mcontext.gregs[REG_RSP], 160);
AT(ucontext_t, uc_mcontext.gregs[REG_RIP], 168);
