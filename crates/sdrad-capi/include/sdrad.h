/*
 * sdrad runs C and C++ functions in domains, and returns an error when they crash.
 * docs/c.md is the manual. This file is generated from crates/sdrad-capi/src.
 */

#ifndef SDRAD_H
#define SDRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The domain holds against hostile code, and not only against bugs. Give it a narrow policy too.
 */
#define SDRAD_HARDENED 1

/**
 * The host cannot read the domain's memory. It needs protection keys.
 */
#define SDRAD_PRIVATE 2

/**
 * The domain cannot read the host's memory, so its input must be copied in.
 */
#define SDRAD_NO_HOST_ACCESS 4

/**
 * What a function returns. After any but `SDRAD_OK`, `sdrad_error_message` says more.
 */
typedef enum {
    SDRAD_OK = 0,
    /**
     * The caller broke a rule of this API, as with a null pointer or a closed handle. Nothing has changed.
     */
    SDRAD_MISUSE = 1,
    /**
     * The domain used a null or wild pointer, or wrote outside its memory.
     */
    SDRAD_ACCESS_VIOLATION = 2,
    SDRAD_STACK_OVERFLOW = 3,
    /**
     * `abort`, a failed `assert`, a stack protector or heap check, or an uncaught C++ exception.
     */
    SDRAD_ABORT = 4,
    /**
     * `SIGFPE`, as from a division by zero.
     */
    SDRAD_ARITHMETIC = 5,
    SDRAD_ILLEGAL_INSTRUCTION = 6,
    /**
     * The domain called `exit` or `_exit`.
     */
    SDRAD_EXIT = 7,
    /**
     * Rust code panicked.
     */
    SDRAD_PANIC = 8,
    SDRAD_TIMEOUT = 9,
    SDRAD_OUT_OF_MEMORY = 10,
    /**
     * The domain made a system call that could harm the host, or that its policy does not allow.
     */
    SDRAD_SYSCALL_DENIED = 11,
    /**
     * The domain tried to change its own rights, or has code that cannot be made safe.
     */
    SDRAD_UNSAFE_CODE = 12,
    /**
     * A pointer, a length or a policy is not valid.
     */
    SDRAD_INVALID_VALUE = 13,
    /**
     * A callback or grant is gone, or the domain stayed with the parent of a `fork`.
     */
    SDRAD_STALE = 14,
    /**
     * This machine or program does not allow it.
     */
    SDRAD_UNSUPPORTED = 15,
    SDRAD_RESOURCE_LIMIT = 16,
    /**
     * The domain has reached its `rewind_limit`.
     */
    SDRAD_DISABLED = 17,
    /**
     * The domain's process was killed.
     */
    SDRAD_KILLED = 18,
    /**
     * The domain is in a call, on another thread or further up this one's stack.
     */
    SDRAD_BUSY = 19,
    /**
     * Set-up has failed, or the call relied on some that only the host has done. See `sdrad_configure`.
     */
    SDRAD_SETUP = 20,
    /**
     * Output that the call had buffered could not be written.
     */
    SDRAD_IO = 21,
    SDRAD_CANCELLED = 22,
} sdrad_status;

/**
 * What a grant allows.
 */
typedef enum {
    SDRAD_ACCESS_NONE = 0,
    SDRAD_ACCESS_READ = 1,
    SDRAD_ACCESS_WRITE = 2,
} sdrad_access;

/**
 * What keeps a domain apart from the host.
 */
typedef enum {
    /**
     * Protection keys if the machine has them, and otherwise a process.
     */
    SDRAD_BACKEND_AUTO = 0,
    SDRAD_BACKEND_PKU = 1,
    SDRAD_BACKEND_PROCESS = 2,
} sdrad_backend;

/**
 * A ticket for `sdrad_call_host`. It points at nothing, so it can be a function's whole argument.
 */
typedef struct sdrad_callback sdrad_callback;

/**
 * Memory that the host shares with chosen domains. Resets leave it as it is. Any thread may use it.
 *
 * Each party sees it at an address of its own, so store offsets in it, and not pointers.
 */
typedef struct sdrad_data sdrad_data;

/**
 * A compartment for code that may crash. One thread uses it at a time.
 */
typedef struct sdrad_domain sdrad_domain;

/**
 * A function that runs in a domain. It may be in the executable, or in any shared library.
 */
typedef intptr_t (*sdrad_function)(void *argument);

/**
 * A function that turns input into output in a domain. It returns how many bytes it has written, or a
 * negative number of its own.
 */
typedef intptr_t (*sdrad_filter)(const void *input, size_t input_size, void *output, size_t capacity);

/**
 * A function of the host's that a domain may call. `data` is a copy, of a size that the domain
 * has chosen, so check both. It must not throw or jump out.
 */
typedef intptr_t (*sdrad_host_function)(void *context, void *data, size_t size);

/**
 * One domain's way into a data domain. It is a plain value, which may be copied into that domain.
 */
typedef struct {
    /**
     * Valid only inside that domain.
     */
    void *address;
    size_t size;
    uint64_t id;
} sdrad_grant;

/**
 * The options of a domain. Start from all zeros: each 0 means the default, which is no limit.
 */
typedef struct {
    /**
     * For each call, whether it runs or waits.
     */
    uint64_t timeout_ms;
    /**
     * For each call. Waiting and callbacks do not count.
     */
    uint64_t cpu_limit_ms;
    /**
     * In bytes.
     */
    size_t memory_limit;
    /**
     * In bytes. The default is 8 MiB.
     */
    size_t stack_size;
    size_t thread_limit;
    /**
     * Besides 0 to 2.
     */
    size_t descriptor_limit;
    /**
     * After so many failed calls, all others give `SDRAD_DISABLED`.
     */
    uint64_t rewind_limit;
    /**
     * For a domain inside another: how many levels a failed call rewinds. The default is 1.
     */
    size_t rewind_depth;
    /**
     * The text of a policy file, in which paths are absolute.
     */
    const char *policy;
    /**
     * The path of a policy file. With neither, the domain may use files and the network.
     */
    const char *policy_file;
    /**
     * Runs in the new domain, and must return 0. The effect outlasts every reset.
     */
    sdrad_function init;
    /**
     * What it points to must last as long as the domain, since `init` may run again.
     */
    void *init_argument;
    /**
     * An `sdrad_backend`.
     */
    int backend;
    /**
     * Any of `SDRAD_HARDENED`, `SDRAD_PRIVATE` and `SDRAD_NO_HOST_ACCESS`.
     */
    uint32_t flags;
    /**
     * Must be zeros.
     */
    uint64_t reserved[8];
} sdrad_options;

/**
 * What a domain has done since it was made.
 */
typedef struct {
    uint64_t calls;
    /**
     * The calls that failed.
     */
    uint64_t rewinds;
    uint64_t resets;
    uint64_t system_calls;
} sdrad_stats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Runs `function(argument)` in the domain. `result` gets what it returns, and may be null.
 *
 * The function can read whatever `argument` leads to in its caller's memory, and cannot write it. Globals
 * that it names are the domain's own. If it fails, the caller's memory is unchanged and the domain is reset.
 */
sdrad_status sdrad_call(sdrad_domain *domain,
                        sdrad_function function,
                        const void *argument,
                        intptr_t *result);

/**
 * As `sdrad_call`, on a copy of `data` that is aligned as by `malloc`. Changes to the copy are dropped.
 */
sdrad_status sdrad_call_with(sdrad_domain *domain,
                             sdrad_function function,
                             const void *data,
                             size_t size,
                             intptr_t *result);

/**
 * As `sdrad_call_with`, and writes the copy back if the call succeeds. Its bytes are the domain's word: check
 * any length or pointer among them.
 */
sdrad_status sdrad_call_mut(sdrad_domain *domain,
                            sdrad_function function,
                            void *data,
                            size_t size,
                            intptr_t *result);

/**
 * Runs `filter` in the domain on a copy of `input`, and copies as many bytes to `output` as it returns.
 * A result above `capacity`, or a write just beyond it, gives `SDRAD_INVALID_VALUE`.
 */
sdrad_status sdrad_call_filter(sdrad_domain *domain,
                               sdrad_filter filter,
                               const void *input,
                               size_t input_size,
                               void *output,
                               size_t capacity,
                               intptr_t *result);

/**
 * Lets the domain's next call use a descriptor of the host's, under its own number, whatever the policy.
 * Keep it open until that call has returned, with whatever status.
 */
sdrad_status sdrad_lend(sdrad_domain *domain,
                        int descriptor);

/**
 * Lets `domain` call `function`, in all its calls from now on. The ticket outlasts resets.
 *
 * The function runs on the thread that called the domain, whichever of the domain's threads asks.
 */
sdrad_status sdrad_callback_new(sdrad_domain *domain,
                                sdrad_host_function function,
                                void *context,
                                sdrad_callback **callback);

/**
 * Takes a callback away. Closing the domain takes all.
 */
sdrad_status sdrad_callback_free(sdrad_domain *domain, sdrad_callback *callback);

/**
 * Inside a domain, during a call: runs the callback on a copy of `data`, and writes the copy back.
 * `result` may be null.
 */
sdrad_status sdrad_call_host(sdrad_callback *callback, void *data, size_t size, intptr_t *result);

/**
 * In the host: makes a data domain of `size` zeros, rounded up to whole pages.
 */
sdrad_status sdrad_data_new(size_t size, sdrad_data **data);

/**
 * Revokes every grant, and frees the memory. Null is allowed.
 */
sdrad_status sdrad_data_close(sdrad_data *data);

/**
 * Its address in the host. A domain that may write can change the bytes at any time, so copy before you check.
 */
sdrad_status sdrad_data_address(sdrad_data *data,
                                void **address);

/**
 * Gives `domain` an `sdrad_access`, in place of any that it had. The grant outlasts resets, but not
 * `SDRAD_KILLED` or a `fork`.
 */
sdrad_status sdrad_data_grant(sdrad_data *data,
                              sdrad_domain *domain,
                              int access,
                              sdrad_grant *grant);

/**
 * Changes what a grant allows, at once, even during a call on another thread.
 */
sdrad_status sdrad_data_set_access(sdrad_data *data, sdrad_grant grant, int access);

/**
 * Sets `size` bytes aside, aligned to 16. No domain can damage the allocator's records.
 */
sdrad_status sdrad_data_alloc(sdrad_data *data, size_t size, size_t *offset);

/**
 * Gives back the block at `offset`, whoever allocated it.
 */
sdrad_status sdrad_data_free(sdrad_data *data, size_t offset);

/**
 * Copies bytes out, with a check of the bounds.
 */
sdrad_status sdrad_data_read(sdrad_data *data, size_t offset, void *bytes, size_t size);

/**
 * Copies bytes in, with a check of the bounds.
 */
sdrad_status sdrad_data_write(sdrad_data *data, size_t offset, const void *bytes, size_t size);

/**
 * Whether its contents may be half written, since a domain has failed while it could write.
 */
sdrad_status sdrad_data_is_suspect(sdrad_data *data, bool *suspect);

/**
 * Clears that mark, once the contents have been checked or repaired.
 */
sdrad_status sdrad_data_clear_suspect(sdrad_data *data);

/**
 * Inside the grant's domain: as `sdrad_data_alloc`.
 */
sdrad_status sdrad_grant_alloc(sdrad_grant grant, size_t size, size_t *offset);

/**
 * Inside the grant's domain: as `sdrad_data_free`.
 */
sdrad_status sdrad_grant_free(sdrad_grant grant, size_t offset);

/**
 * Inside the grant's domain: gives a child access, and never more than `grant` allows.
 */
sdrad_status sdrad_grant_pass_on(sdrad_grant grant,
                                 sdrad_domain *child,
                                 int access,
                                 sdrad_grant *childs);

/**
 * Starts a domain, and runs its `init`. `options` may be null. Inside a domain it makes a child.
 */
sdrad_status sdrad_domain_new(const sdrad_options *options, sdrad_domain **domain);

/**
 * Runs the domain's exit handlers, and frees it. The handle is closed even if they fail. Null is allowed.
 */
sdrad_status sdrad_domain_close(sdrad_domain *domain);

/**
 * Runs the domain's exit handlers, and returns it to its first state, or to its checkpoint.
 */
sdrad_status sdrad_reset(sdrad_domain *domain);

/**
 * Makes the domain's present state, with all that it has allocated, the one that a reset returns to.
 */
sdrad_status sdrad_checkpoint(sdrad_domain *domain);

/**
 * Makes the call in progress fail with `SDRAD_CANCELLED`, and does nothing if there is none. Any thread may
 * call it, but no signal handler.
 */
sdrad_status sdrad_cancel(sdrad_domain *domain);

/**
 * Runs `set_up` now, and in every domain, old or new, before its next call. It must return 0, or else this
 * gives `SDRAD_SETUP`. What `argument` points to must last as long as the program.
 */
sdrad_status sdrad_configure(sdrad_function set_up,
                             void *argument);

/**
 * Says that the host and its domains are meant to differ in the library `name`, as `SDRAD_SETUP` gives it.
 */
sdrad_status sdrad_allow_difference(const char *name);

/**
 * Whether this code runs inside a domain.
 */
bool sdrad_in_domain(void);

/**
 * The domain's `errno`, as its last successful call left it.
 */
sdrad_status sdrad_errno(sdrad_domain *domain, int *value);

/**
 * The domain's counters.
 */
sdrad_status sdrad_get_stats(sdrad_domain *domain, sdrad_stats *stats);

/**
 * Describes what the domain enforces on this machine, and what is weaker than it could be. The text lasts
 * until this thread asks again.
 */
sdrad_status sdrad_protection(sdrad_domain *domain,
                              const char **text);

/**
 * Allocates zeros on the domain's heap. They last until they are freed or the domain is reset, and then the
 * address dangles, as after `free`.
 *
 * The address is for the domain's functions, and for `sdrad_read` and `sdrad_write`. Never follow it yourself.
 */
sdrad_status sdrad_malloc(sdrad_domain *domain,
                          size_t size,
                          void **address);

/**
 * Frees a block of the domain's heap, whether `sdrad_malloc` or the domain has allocated it.
 */
sdrad_status sdrad_free(sdrad_domain *domain, void *address);

/**
 * Copies bytes into the domain's memory. It is a call, so a wrong address resets the domain.
 */
sdrad_status sdrad_write(sdrad_domain *domain, void *address, const void *bytes, size_t size);

/**
 * Copies bytes out of the domain's memory. Any other address gives `SDRAD_INVALID_VALUE`, and no reset.
 */
sdrad_status sdrad_read(sdrad_domain *domain,
                        const void *address,
                        void *bytes,
                        size_t size);

/**
 * As `sdrad_read`, for a string. Release the copy with `free`.
 */
sdrad_status sdrad_read_string(sdrad_domain *domain, const char *address, char **copy);

/**
 * The name of a status, such as `"SDRAD_ABORT"`.
 */
const char *sdrad_status_name(int status);

/**
 * This thread's last error: what happened and where, the library's last words, and any cure.
 * The text lasts until the thread's next error.
 */
const char *sdrad_error_message(void);

/**
 * As `sdrad_error_message`, followed by the domain's backtrace.
 */
const char *sdrad_error_report(void);

/**
 * Whether this thread's last error has reset the domain, so that its memory is gone.
 */
bool sdrad_error_was_reset(void);

/**
 * The address at which this thread's last error faulted, or null.
 */
void *sdrad_error_address(void);

/**
 * After `SDRAD_EXIT`, what the domain passed to `exit`. Otherwise 0.
 */
int sdrad_error_exit_status(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SDRAD_H */
