/* Host, inside a domain and signal context: the x86-64 part of ../../layout.h, under its rules. */
#ifndef SDRAD_ARCH_LAYOUT_H
#define SDRAD_ARCH_LAYOUT_H

/* The length of `Runtime::cache_kinds`. The gate makes no system call with a higher number. */
#define CACHE_NUMBERS 64

/* How many registers the kernel's `gregset_t` holds. */
#define REGISTERS 23

/* Offsets in `Context` of the slots of its `gregset_t`. */
#define CONTEXT_R8 0
#define CONTEXT_R9 8
#define CONTEXT_R10 16
#define CONTEXT_R11 24
#define CONTEXT_R12 32
#define CONTEXT_R13 40
#define CONTEXT_R14 48
#define CONTEXT_R15 56
#define CONTEXT_RDI 64
#define CONTEXT_RSI 72
#define CONTEXT_RBP 80
#define CONTEXT_RBX 88
#define CONTEXT_RDX 96
#define CONTEXT_RAX 104
#define CONTEXT_RCX 112
#define CONTEXT_RSP 120
#define CONTEXT_RIP 128
#define CONTEXT_FLAGS 136
#define CONTEXT_SEGMENTS 144

/* Offsets in `Context`. */
#define CONTEXT_REGS 0
#define CONTEXT_FS 184
#define CONTEXT_XSAVE 192
#define CONTEXT_XFEATURES 200
#define CONTEXT_XSAVE_SIZE 208
#define CONTEXT_ADDRESS 216
#define CONTEXT_SIGNAL 224
#define CONTEXT_CODE 228
#define CONTEXT_ARCH 232
#define CONTEXT_SCRUB 236
#define CONTEXT_ONLY_SSE 237

/* Offsets in `Context` of the fields of its `RawSyscallCache`. */
#define CONTEXT_CACHE_CONTROL 240
#define CONTEXT_CACHE_DESCRIPTORS 248
#define CONTEXT_CACHE_POLL_ENTRIES 264
#define CONTEXT_CACHE_OWN 296
#define CONTEXT_CACHE_TARGETS 312

/* Offsets in `Channel`, and its size. */
#define CHANNEL_TURN 0
#define CHANNEL_SPIN 4
#define CHANNEL_FRESH 12
#define CHANNEL_HAS_FSGSBASE 13
#define CHANNEL_ASKS 14
#define CHANNEL_WAITED 15
#define CHANNEL_SIGNAL 16
#define CHANNEL_CODE 20
#define CHANNEL_ARCH 24
#define CHANNEL_ADDRESS 32
#define CHANNEL_FS 40
#define CHANNEL_LOADED_FS 48
#define CHANNEL_RESULT 56
#define CHANNEL_CALL 64
#define CHANNEL_REGS 120
#define CHANNEL_PATCHED_CALL 304
#define CHANNEL_SELF 312
#define CHANNEL_RETURN 320
#define CHANNEL_NUMBER 328
#define CHANNEL_CALLS 336
#define CHANNEL_CACHE (CHANNEL_REGS + CONTEXT_CACHE_CONTROL)
#define CHANNEL_KINDS 496
#define CHANNEL_XSAVE 576
#define CHANNEL_SIZE (1 << 14)

/* A child thread's GS base is so far below its channel, which gives patched calls their target. */
#define CHANNEL_GS_OFFSET (GATE_PAGE_OFFSET + GATE_PAGE_PATCHED_CALL - CHANNEL_PATCHED_CALL)

/* The length of `sdrad_checked_sites`, which gate.S asserts. */
#define CHECKED_SITES 11

/* The `si_arch` of a trapped system call: AUDIT_ARCH_X86_64. */
#define TRAP_ARCH 0xc000003e /* u32 */

/* In `Context::scrub`: the gate clears the host's registers on the way in. */
#define SCRUB_ON_ENTRY 1 /* u8 */
/* In `Context::scrub`: the domain is private, so the gate clears its registers on the way out. */
#define SCRUB_ON_EXIT 16 /* u8 */
/* In `Context::scrub`: the CPU has this extension, whose registers must be cleared too. */
#define SCRUB_AVX 2 /* u8 */
#define SCRUB_AVX512 4 /* u8 */
#define SCRUB_AMX 8 /* u8 */

/* Offsets in an XSAVE area. In a signal frame, the kernel describes the area at XSAVE_SW_BYTES. */
#define XSAVE_MXCSR 24
#define XSAVE_XMM 160
#define XSAVE_SW_BYTES 464
#define XSAVE_HEADER 512
#define XSAVE_AVX_END 832

/* The bits of XSAVE's state components. */
#define XFEATURE_X87 1 /* u64 */
#define XFEATURE_SSE 2 /* u64 */
#define XFEATURE_AVX 4 /* u64 */
#define XFEATURE_PKRU 0x200 /* u64 */

/* The x87 control word of a new thread. */
#define X87_INITIAL 0x37f /* u64 */
/* The bits of the x87 control word that mask exceptions. */
#define X87_EXCEPTION_MASKS 0x3f /* u64 */
/* The MXCSR of a new thread. */
#define MXCSR_INITIAL 0x1f80 /* u32 */

/* The RFLAGS of a new thread. */
#define FLAGS_INITIAL 0x202
/* The direction, nested task and alignment check flags, which host code assumes are clear. */
#define FLAGS_HOST_CLEAR 0x44400
/* The status flags, which arithmetic changes. */
#define FLAGS_STATUS 0x8d5
/* The flags that a resumed domain may have set: status, direction, alignment check and ID. */
#define FLAGS_DOMAIN 0x240cd5

/* The code segment of 64-bit user code. */
#define USER_CS 0x33
/* The stack segment of user code. */
#define USER_SS 0x2b

/* How many bytes below the stack pointer a function may use. */
#define RED_ZONE 128

/* The one-byte invalid instruction that stands in for a redirected one. */
#define INVALID_OPCODE 0x06 /* u8 */

#endif
