/* Host, and inside a domain for the constructor: finds the runtimes of sanitizers and coverage. */
#include "sdrad.h"

#include <dlfcn.h>

/* The executable need not export what it has linked, so `dlsym` alone would miss it. */
#define WEAK __attribute__((weak))
extern char __asan_init[] WEAK, __hwasan_init[] WEAK, __tsan_init[] WEAK, __msan_init[] WEAK,
    __lsan_do_leak_check[] WEAK, __gcov_master[] WEAK;
extern int __llvm_profile_register_write_file_atexit(void) WEAK;

#define HAS(symbol) (symbol || dlsym(RTLD_DEFAULT, #symbol))

/* The name of the sanitizer whose runtime is in this process, or NULL. */
HIDDEN const char *sdrad_sanitizer(void)
{
    /* The last is also a part of the others. */
    const char *name = HAS(__asan_init)            ? "AddressSanitizer"
                       : HAS(__hwasan_init)        ? "HWAddressSanitizer"
                       : HAS(__tsan_init)          ? "ThreadSanitizer"
                       : HAS(__msan_init)          ? "MemorySanitizer"
                       : HAS(__lsan_do_leak_check) ? "LeakSanitizer"
                                                   : NULL;
    /* The program's next `dlerror` must not report these searches. */
    dlerror();
    return name;
}

HIDDEN bool sdrad_has_gcov(void)
{
    bool found = HAS(__gcov_master);
    dlerror();
    return found;
}

/* The first word is the instance's `main`, and is zero in the host. */
HIDDEN extern const uintptr_t sdrad_instance;

/*
 * The host writes the profile, with its domains' counts. LLVM's runtime asks only
 * once for its exit handler, so an instance makes it ask early, and ignores it.
 */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wprio-ctor-dtor"
__attribute__((constructor(1))) static void leave_profile_to_host(void)
{
    if (sdrad_instance && __llvm_profile_register_write_file_atexit) {
        sdrad_ignores_exit_handlers = true;
        __llvm_profile_register_write_file_atexit();
        sdrad_ignores_exit_handlers = false;
    }
}
