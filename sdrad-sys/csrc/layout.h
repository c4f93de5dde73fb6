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

#if defined __x86_64__
#include "arch/x86_64/layout.h"
#elif defined __aarch64__
#include "arch/aarch64/layout.h"
#endif

/* Offsets in `Thread`, and the binary logarithm of its size. */
#define THREAD_SELECTOR 0
#define THREAD_ATTENTION 1
#define THREAD_ARMED 2
#define THREAD_STOPPING 3
#define THREAD_TID 4
#define THREAD_HOST_SP 8
#define THREAD_HOST_FS 16
#define THREAD_CONTEXT 24
#define THREAD_LOCALS 32
#define THREAD_SHIFT 7

/*
 * The distance from a `Thread` to its `GatePage`. The gate pages lie beyond all
 * threads' blocks, and at another offset in the page, to avoid 4K aliasing.
 */
#define GATE_PAGE_OFFSET 0x400800

/* Offsets in `GatePage`. */
#define GATE_PAGE_SELECTOR 0
#define GATE_PAGE_SCRUB 1
#define GATE_PAGE_DOMAIN_PKRU 4
#define GATE_PAGE_HOST_PKRU 8
#define GATE_PAGE_RESUME 16
#define GATE_PAGE_RESUME_AT 64
#define GATE_PAGE_PATCHED_CALL 72
#define GATE_PAGE_RAW_CALL 80

/* Offsets in `Entry`. */
#define ENTRY_CALL 0
#define ENTRY_STACK 8
#define ENTRY_THREAD_POINTER 16

/* Offsets in `Runtime`, and its size. */
#define RUNTIME_THREADS 0
#define RUNTIME_STACKS 8
#define RUNTIME_STACKS_SIZE 16
#define RUNTIME_KEEP_MASK 24
#define RUNTIME_PKRU_OFFSET 28
#define RUNTIME_GATE_PAGE_BIT 32
#define RUNTIME_PROOF 36
#define RUNTIME_CACHE_KINDS 37
#define RUNTIME_SIZE (RUNTIME_CACHE_KINDS + CACHE_NUMBERS + 3)

/* `Runtime::keep_mask` in a process that has no protection keys. */
#define NO_KEYS 0xffffffff /* u32 */

/* In `Channel::signal`: the function has returned. */
#define CHILD_RETURNED -1 /* i32 */
/* In `Channel::waited`: a kick has ended a wait that starts again after a handler with SA_RESTART. */
#define WAITED_RESTARTS 1 /* u8 */
/* In `Channel::waited`: a kick has ended a wait that fails after any handler. */
#define WAITED_FAILS 2 /* u8 */

/* Offsets in `Orders`, and its size. */
#define ORDERS_NUMBER 0
#define ORDERS_COUNT 4
#define ORDERS_RECEIPT 8
#define ORDERS_HOST 12
#define ORDERS_REPLY 16
#define ORDERS_FILTER 24
#define ORDERS_SCRUB 32
#define ORDERS_PATIENCE 40
#define ORDERS_CALLS 56
#define ORDERS_DATA 2048
#define ORDERS_SIZE 4096

/* How many system calls one order holds. */
#define ORDERS_MOST 32
/* A receipt is the order's number, shifted by this, above its result plus RECEIPT_BIAS. */
#define RECEIPT_SHIFT 48
#define RECEIPT_BIAS 4096

/* The size and alignment of a child thread's shared memory: its `Channel`, then its stack. */
#define CHILD_SLOT (1 << 16)
/* In `Channel::turn`: the child has the channel. */
#define TURN_CHILD 1 /* u32 */
/* In `Channel::turn`: the other side waits on the word as a futex. */
#define TURN_ASLEEP 2 /* u32 */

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
