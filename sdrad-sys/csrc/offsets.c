/* Compiler: asserts layout.h against the C structs and the system's headers. It has no code. */
#include "sdrad.h"

#include <sys/mman.h>
#include <sys/socket.h>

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

AT(sdrad_runtime, threads, RUNTIME_THREADS);
AT(sdrad_runtime, stacks, RUNTIME_STACKS);
AT(sdrad_runtime, stacks_size, RUNTIME_STACKS_SIZE);
AT(sdrad_runtime, keep_mask, RUNTIME_KEEP_MASK);
AT(sdrad_runtime, pkru_offset, RUNTIME_PKRU_OFFSET);
AT(sdrad_runtime, gate_page_bit, RUNTIME_GATE_PAGE_BIT);
AT(sdrad_runtime, proof, RUNTIME_PROOF);
AT(sdrad_runtime, cache_kinds, RUNTIME_CACHE_KINDS);
SAME(sizeof(struct sdrad_runtime), RUNTIME_SIZE);

SAME(TRAP_SIGNAL, SIGSYS);
SAME(TRAP_INTERRUPTED, KICK_SIGNAL);
SAME(LINUX_SIGUSR1, SIGUSR1);
SAME(LINUX_SIGSEGV, SIGSEGV);
SAME(LINUX_SIG_SETMASK, SIG_SETMASK);
SAME(LINUX_SA_ONSTACK, SA_ONSTACK);
SAME(LINUX_PROT_EXEC, PROT_EXEC);
/* glibc has it since 2.27. */
#ifdef MSG_ZEROCOPY
SAME(LINUX_MSG_ZEROCOPY, MSG_ZEROCOPY);
#endif
