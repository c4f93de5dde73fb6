/* Host, inside a domain and signal context: the AArch64 part of ../../layout.h, under its rules. */
#ifndef SDRAD_ARCH_LAYOUT_H
#define SDRAD_ARCH_LAYOUT_H

/* The length of `Channel::kinds`. A child makes no system call with a higher number by itself. */
#define CACHE_NUMBERS 208

/* How many registers the kernel saves: x0 to x30, sp, pc and pstate. */
#define REGISTERS 34

/* Offsets in `Channel`, and its size. */
#define CHANNEL_TURN 0
#define CHANNEL_SPIN 4
#define CHANNEL_FRESH 8
#define CHANNEL_ASKS 9
#define CHANNEL_WAITED 10
#define CHANNEL_SIGNAL 12
#define CHANNEL_CODE 16
#define CHANNEL_ARCH 20
#define CHANNEL_ADDRESS 24
#define CHANNEL_SYNDROME 32
#define CHANNEL_THREAD_POINTER 40
#define CHANNEL_RESULT 48
#define CHANNEL_CALL 56
#define CHANNEL_CALLS 112
#define CHANNEL_RECORDS_SIZE 120
#define CHANNEL_CACHE 128
#define CHANNEL_KINDS 264
#define CHANNEL_REGS (CHANNEL_FRAME + FRAME_REGS)
#define CHANNEL_RECORDS (CHANNEL_FRAME + FRAME_RECORDS + 48)
#define CHANNEL_SIZE (1 << 14)

/* Where a channel holds the signal frame from which its thread goes on. */
#define CHANNEL_FRAME 480

/* Places in the kernel's signal frame, which starts with a `siginfo_t`. */
#define FRAME_UCONTEXT 128
#define FRAME_STACK 144
#define FRAME_MASK 168
#define FRAME_REGS 312
#define FRAME_RECORDS 592
#define FRAME_SIZE (FRAME_RECORDS + 4096)

/* The first record of a frame, which holds the floating-point registers. */
#define FLOATS_MAGIC 0x46508001 /* u32 */
#define FLOATS_SIZE 528

/* The `si_arch` of a trapped system call: AUDIT_ARCH_AARCH64. */
#define TRAP_ARCH 0xc00000b7 /* u32 */

/* The undefined instruction that makes a hypercall. Unlike `svc`, no seccomp filter sees it. */
#define HYPERCALL 0xd4ad /* u32 */

/* How many bytes below the stack pointer a function may use. */
#define RED_ZONE 0

#endif
