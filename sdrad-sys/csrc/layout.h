/*
 * Host, inside a domain and signal context: the one source of the offsets and
 * constants that Rust, C and assembly share. arch/ has the CPU's part.
 *
 * build.rs turns each definition into a constant of `sdrad_sys::layout`. So a
 * value is one line that is valid in both C and Rust, and its Rust type is usize
 * unless a trailing comment names another. The comment above it is its doc.
 *
 * Each offset is asserted against the Rust struct, and against the C struct where
 * C has one. tests/layout.rs fails if an assertion is missing.
 */
#ifndef SDRAD_LAYOUT_H
#define SDRAD_LAYOUT_H

#ifdef __x86_64__
#include "arch/x86_64/layout.h"
#endif

/* Offsets in `Instance`, and its size. */
#define INSTANCE_MAIN 0
#define INSTANCE_YIELD_SP 8
#define INSTANCE_GATE_SP 16
#define INSTANCE_FINALISE 56
#define INSTANCE_LOADERS_FINALISER 64
#define INSTANCE_UNWOUND 72
#define INSTANCE_LIBRARY_PATH 80
#define INSTANCE_CONSTRUCTOR 88
#define INSTANCE_SIZE 96

/* Offsets in the struct that `RawSyscallCache::control` points to. The crate that owns it asserts them. */
#define CONTROL_STATE 0
#define CONTROL_INTERRUPT 1
#define CONTROL_USES_CACHE 2
#define CONTROL_IS_REVOKED 3
#define CONTROL_CALLS 8

/* Values of the byte at CONTROL_STATE. */
#define STATE_AWAY 0 /* u8 */
#define STATE_IN_MONITOR 1 /* u8 */
#define STATE_RUNNING 2 /* u8 */

/* The lengths of `sdrad_signal_interposers` and `sdrad_thread_interposers`. */
#define SIGNAL_INTERPOSERS 6
#define THREAD_INTERPOSERS 2

/* The version of what peers.h describes. */
#define PEER_PROTOCOL 1
/* Asks a peer whether a start and an end overlap memory that it guards. */
#define PEER_GUARDS 0 /* i32 */
/* Asks whether its domains have ever loaded the file with this device and inode. */
#define PEER_HAS_LOADED 1 /* i32 */
/* Tells it that the descriptor with this number is the asker's now. */
#define PEER_FORGET 2 /* i32 */

/* Offsets in `struct sdrad_peer`. */
#define PEER_NEXT 0
#define PEER_ENTRY 8

/* The size of a set that holds as many CPUs as Linux can have. */
#define FIRST_AFFINITY_SIZE 1024

/* The length of `Runtime::cache_kinds`. The gate makes no system call with a higher number. */
#define CACHE_NUMBERS 64
/* How many descriptors `RawSyscallCache` holds. */
#define CACHE_DESCRIPTORS 4
/* How many addresses of a `pollfd` it holds. */
#define CACHE_POLL_ENTRIES 4
/* How many writable ranges `RawSyscallCache` holds. */
#define CACHE_TARGETS 4

/* In `Runtime::cache_kinds`: the call always goes to the monitor. */
#define CACHE_NONE 0 /* u8 */
/* The arguments start with a descriptor, a buffer that the kernel reads, and its length. */
#define CACHE_SOURCE 1 /* u8 */
/* As CACHE_SOURCE, followed by the flags and the address of `sendto`. */
#define CACHE_SEND 2 /* u8 */
/* The arguments start with a descriptor, a buffer that the kernel writes, and its length. */
#define CACHE_TARGET 3 /* u8 */
/* As CACHE_TARGET, followed by the flags and the address of `recvfrom`. */
#define CACHE_RECEIVE 4 /* u8 */
/* The arguments are those of `poll`. */
#define CACHE_POLL 5 /* u8 */

/* Values of a Syscall User Dispatch selector. */
#define SELECTOR_ALLOW 0 /* u8 */
#define SELECTOR_BLOCK 1 /* u8 */

/* The binary logarithm of the size of a thread's signal stack, with its guard page. */
#define STACK_SHIFT 18

/* The `si_signo` of a trapped system call: SIGSYS. */
#define TRAP_SIGNAL 31 /* i32 */
/* The `si_code` of a trapped system call: SYS_USER_DISPATCH. */
#define TRAP_CODE 2 /* i32 */
/* `Context::signal` when the domain was interrupted and did not fault: the kick's SIGURG. */
#define TRAP_INTERRUPTED 23 /* i32 */

/* `sdrad_syscall`'s result when a signal ended the call's wait: the kernel's ERESTARTSYS. */
#define SYSCALL_INTERRUPTED (-512) /* isize */
/* `sdrad_syscall`'s result when the kernel never got the call: its ERESTARTNOINTR. */
#define SYSCALL_RESTART (-513) /* isize */

/* The first hypercall, which reports an uncaught panic. All must fit in a patched call's 16 bits. */
#define SYS_SDRAD_PANIC 0xd4ad /* i64 */
/* The hypercall that asks the monitor for the service in its first argument. */
#define SYS_SDRAD_SERVICE (SYS_SDRAD_PANIC + 8) /* i64 */
/* The service that reports a panic before it unwinds to the base frame. */
#define SERVICE_UNWINDING 0

/* Linux's constants, where libc's headers lack them or assembly cannot include those headers. */
#define LINUX_SIGUSR1 10 /* i32 */
#define LINUX_SIGSEGV 11 /* i32 */
#define LINUX_SIG_SETMASK 2 /* i32 */
#define LINUX_SA_ONSTACK 0x08000000 /* i32 */
#define LINUX_SA_RESTORER 0x04000000 /* i32 */
#define LINUX_SS_AUTODISARM 0x80000000 /* u32 */
#define LINUX_PROT_EXEC 4 /* i32 */
#define LINUX_MSG_ZEROCOPY 0x4000000 /* i32 */

#endif
