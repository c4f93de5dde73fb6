/*
 * Host and inside a domain: interposes the libc functions that start a
 * thread. The kernel gives a new thread its parent's PKRU, so the parent closes
 * the sealed keys until the thread exists. An instance has no sealed keys, and
 * there each function does what libc's does.
 */
#include "sdrad.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <threads.h>

typedef int posix_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
typedef int c11_create(thrd_t *, thrd_start_t, void *);

/*
 * A static program has no next definition to look up, but libc.a has a second
 * name for its own. libc.so does not export it, so the reference must be weak,
 * and a weak one takes nothing out of an archive. timer_create is in both, and
 * brings the definition along.
 */
extern posix_create __pthread_create_2_1 __attribute__((weak));
__attribute__((used)) static const void *const brings_pthread_create = (const void *)timer_create;

void *sdrad_next_definition(void *_Atomic *cache, const char *name, const void *own)
{
    void *found = atomic_load_explicit(cache, memory_order_relaxed);
    if (!found) {
        found = dlsym(RTLD_NEXT, name);
        /* A shared library may come after libc. */
        if (!found && (found = dlsym(RTLD_DEFAULT, name)) == own)
            found = NULL;
        atomic_store_explicit(cache, found, memory_order_relaxed);
    }
    return found;
}

static void *_Atomic next_posix, *_Atomic next_c11;

/* Returns the PKRU bits that it has set, for reopen_keys. */
static uint32_t close_sealed_keys(void)
{
    return close_keys(common()->sealed_keys);
}

static int create_posix(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                        void *argument)
{
    posix_create *create = __pthread_create_2_1;
    if (!create)
        create = (posix_create *)sdrad_next_definition(&next_posix, "pthread_create", create_posix);
    if (!create)
        return ENOSYS;
    uint32_t closed = close_sealed_keys();
    int result = create(thread, attributes, body, argument);
    reopen_keys(closed);
    return result;
}

/* glibc's thrd_create calls its pthread_create directly. */
static int create_c11(thrd_t *thread, thrd_start_t body, void *argument)
{
    if (__pthread_create_2_1) {
        /* Only this name would bring libc.a's along. thrd_join reads the low half of the result. */
        int error = create_posix(thread, NULL, (void *(*)(void *))(void (*)(void))body, argument);
        return error == 0 ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
    }
    c11_create *create = (c11_create *)sdrad_next_definition(&next_c11, "thrd_create", create_c11);
    if (!create)
        return thrd_error;
    uint32_t closed = close_sealed_keys();
    int result = create(thread, body, argument);
    reopen_keys(closed);
    return result;
}

#define EACH_INTERPOSER(DO) DO(pthread_create, create_posix) DO(thrd_create, create_c11)

EACH_INTERPOSER(DEFINE_INTERPOSER)
__attribute__((used)) HIDDEN const struct interposer sdrad_thread_interposers[THREAD_INTERPOSERS] = {
    EACH_INTERPOSER(LIST_INTERPOSER)};

/* Call this before libc's names are made to lead here. */
HIDDEN void sdrad_threads_find_libc(void)
{
    sdrad_next_definition(&next_posix, "pthread_create", create_posix);
    sdrad_next_definition(&next_c11, "thrd_create", create_c11);
}

/*
 * Another pthread_create may win at link time. That of a crash reporter gives
 * each new thread a signal stack before the thread's own code runs. So the
 * thread can close the keys itself, in that call of sigaltstack.
 */
static void *_Atomic wrappers_call;
/* Never set in a shared library, where finding a thread-local may allocate. */
static atomic_bool has_wrapper;
/* Where this thread first called sigaltstack. */
static __thread void *first_call;

HIDDEN void sdrad_note_signal_stack(void *caller)
{
    if (!has_wrapper || first_call)
        return;
    first_call = caller;
    if (caller == atomic_load_explicit(&wrappers_call, memory_order_acquire))
        close_sealed_keys();
}

static void *report_first_call(void *unused)
{
    (void)unused;
    return first_call;
}

static bool find_wrappers_call(posix_create *create)
{
    has_wrapper = true;
    uint64_t mask = swap_mask(~GLIBC_SIGNALS);
    pthread_t thread;
    void *call = NULL;
    int error = create(&thread, NULL, report_first_call, NULL);
    swap_mask(mask);
    if (error || pthread_join(thread, &call) || !call)
        return false;
    atomic_store_explicit(&wrappers_call, call, memory_order_release);
    return true;
}

/* Whether the threads of an executable and of its libraries start with the sealed keys closed. */
HIDDEN bool sdrad_threads_start_sealed(void)
{
    posix_create *volatile linked = pthread_create;
    void *exported = __pthread_create_2_1 ? NULL : dlsym(RTLD_DEFAULT, "pthread_create");
    if (exported && exported != (void *)linked)
        return false;
    return linked == create_posix || find_wrappers_call(linked);
}
