/* Compiler: asserts layout.h against the C structs and the system's headers. It has no code. */
#include "../../sdrad.h"

#include <linux/audit.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define SAME(a, b) _Static_assert((a) == (b), #a " is " #b)

AT(sdrad_thread, selector, THREAD_SELECTOR);
AT(sdrad_thread, attention, THREAD_ATTENTION);
AT(sdrad_thread, armed, THREAD_ARMED);
AT(sdrad_thread, stopping, THREAD_STOPPING);
AT(sdrad_thread, tid, THREAD_TID);
AT(sdrad_thread, host_sp, THREAD_HOST_SP);
AT(sdrad_thread, host_fs, THREAD_HOST_FS);
AT(sdrad_thread, context, THREAD_CONTEXT);
AT(sdrad_thread, locals, THREAD_LOCALS);
SAME(sizeof(struct sdrad_thread), 1 << THREAD_SHIFT);

AT(sdrad_gate_page, selector, GATE_PAGE_SELECTOR);
AT(sdrad_gate_page, scrub, GATE_PAGE_SCRUB);
AT(sdrad_gate_page, domain_pkru, GATE_PAGE_DOMAIN_PKRU);
AT(sdrad_gate_page, host_pkru, GATE_PAGE_HOST_PKRU);
AT(sdrad_gate_page, resume, GATE_PAGE_RESUME);
AT(sdrad_gate_page, resume_at, GATE_PAGE_RESUME_AT);
AT(sdrad_gate_page, patched_call, GATE_PAGE_PATCHED_CALL);
AT(sdrad_gate_page, raw_call, GATE_PAGE_RAW_CALL);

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

AT(sdrad_runtime, threads, RUNTIME_THREADS);
AT(sdrad_runtime, stacks, RUNTIME_STACKS);
AT(sdrad_runtime, stacks_size, RUNTIME_STACKS_SIZE);
AT(sdrad_runtime, keep_mask, RUNTIME_KEEP_MASK);
AT(sdrad_runtime, pkru_offset, RUNTIME_PKRU_OFFSET);
AT(sdrad_runtime, gate_page_bit, RUNTIME_GATE_PAGE_BIT);
AT(sdrad_runtime, proof, RUNTIME_PROOF);
AT(sdrad_runtime, cache_kinds, RUNTIME_CACHE_KINDS);
SAME(sizeof(struct sdrad_runtime), RUNTIME_SIZE);

AT(_libc_fpstate, mxcsr, XSAVE_MXCSR);
AT(_libc_fpstate, _xmm, XSAVE_XMM);
SAME(sizeof(struct _libc_fpstate) - sizeof(struct _fpx_sw_bytes), XSAVE_SW_BYTES);
AT(_xstate, xstate_hdr, XSAVE_HEADER);
SAME(sizeof(struct _xstate), XSAVE_AVX_END);

SAME(TRAP_SIGNAL, SIGSYS);
SAME(TRAP_INTERRUPTED, KICK_SIGNAL);
SAME(TRAP_ARCH, AUDIT_ARCH_X86_64);
SAME(LINUX_SIGUSR1, SIGUSR1);
SAME(LINUX_SIGSEGV, SIGSEGV);
SAME(LINUX_SIG_SETMASK, SIG_SETMASK);
SAME(LINUX_SA_ONSTACK, SA_ONSTACK);
SAME(LINUX_PROT_EXEC, PROT_EXEC);
/* glibc has it since 2.27. */
#ifdef MSG_ZEROCOPY
SAME(LINUX_MSG_ZEROCOPY, MSG_ZEROCOPY);
#endif
