/* Each case is an exported function, and the program runs the one that its argument names. */
#include "check.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULTS ((sdrad_options){0})

static int counter, setting, constructed;
static __thread int own_counter;

__attribute__((constructor)) static void construct(void)
{
    constructed++;
}

static intptr_t count(void *unused)
{
    own_counter++;
    return 100 * constructed + ++counter + (unused != NULL);
}

static intptr_t length(void *text)
{
    return strlen(text);
}

static intptr_t scribble(void *text)
{
    *(volatile char *)text = '!';
    return 1;
}

static intptr_t scribble_and_abort(void *text)
{
    scribble(text);
    fputs("out of cheese\n", stderr);
    abort();
}

static intptr_t hang(void *unused)
{
    for (;;)
        pause();
    return unused != NULL;
}

void contains_a_write(void)
{
    char text[] = "kept";
    scribble(text);
    CHECK(text[0] == '!');
    text[0] = 'k';

    sdrad_domain *domain = start(DEFAULTS);
    CHECK(call(domain, length, text) == 4);
    CHECK(call(domain, count, NULL) == 101 && call(domain, count, NULL) == 102);
    intptr_t result = 7;
    CHECK(sdrad_call(domain, scribble, text, &result) == SDRAD_ACCESS_VIOLATION);
    CHECK(!strcmp(text, "kept") && result == 7 && counter == 0 && own_counter == 0);
    CHECK(sdrad_error_was_reset() && sdrad_error_address() == text);
    CHECK(strstr(sdrad_error_report(), "scribble") && strstr(sdrad_error_report(), "cases.c"));
    CHECK(call(domain, count, NULL) == 101);
    sdrad_stats stats;
    OK(sdrad_get_stats(domain, &stats));
    CHECK(stats.calls >= 5 && stats.rewinds == 1);
    const char *text_of_protection;
    OK(sdrad_protection(domain, &text_of_protection));
    CHECK(strstr(text_of_protection, "system calls are checked") && !strstr(text_of_protection, "sigaction"));
    OK(sdrad_domain_close(domain));
}

static intptr_t leave(void *status)
{
    exit((intptr_t)status);
}

static intptr_t fail_to_open(void *path)
{
    return open(path, O_RDONLY);
}

void reports_errors(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    CHECK(!strcmp(sdrad_error_message(), "no error"));
    CHECK(sdrad_call(domain, leave, (void *)3, NULL) == SDRAD_EXIT && sdrad_error_exit_status() == 3);
    CHECK(sdrad_call_with(domain, scribble_and_abort, "x", 2, NULL) == SDRAD_ABORT);
    SAYS("out of cheese");
    int error;
    CHECK(call(domain, fail_to_open, "/no/such/file") == -1);
    OK(sdrad_errno(domain, &error));
    CHECK(error == ENOENT);
    for (int status = 0; status <= SDRAD_CANCELLED; status++)
        CHECK(!strncmp(sdrad_status_name(status), "SDRAD_", 6));
    CHECK(!strcmp(sdrad_status_name(SDRAD_BUSY), "SDRAD_BUSY") && sdrad_status_name(-1)[0] == 'a');
}

static intptr_t twice(const void *input, size_t size, void *output, size_t capacity)
{
    if (2 * size <= capacity)
        memcpy(mempcpy(output, input, size), input, size);
    return size ? (intptr_t)(2 * size) : -5;
}

static intptr_t overrun(const void *input, size_t size, void *output, size_t capacity)
{
    memcpy(output, input, size);
    return capacity;
}

static intptr_t misalignment(void *copy)
{
    return (uintptr_t)copy % 16;
}

void copies_data(void)
{
    for (uint32_t flags = 0; flags <= SDRAD_NO_HOST_ACCESS; flags += SDRAD_NO_HOST_ACCESS) {
        sdrad_domain *domain = start((sdrad_options){.flags = flags});
        char text[] = "kept", output[] = "........";
        intptr_t result;
        CHECK(sdrad_call(domain, length, text, NULL) == (flags ? SDRAD_ACCESS_VIOLATION : SDRAD_OK));
        OK(sdrad_call_with(domain, scribble, text, sizeof text, &result));
        CHECK(sdrad_call_mut(domain, scribble_and_abort, text, sizeof text, NULL) == SDRAD_ABORT);
        CHECK(!strcmp(text, "kept") && result == 1);
        OK(sdrad_call_mut(domain, scribble, text, sizeof text, NULL));
        CHECK(!strcmp(text, "!ept"));
        OK(sdrad_call_with(domain, misalignment, text + 1, 3, &result));
        CHECK(result == 0);
        OK(sdrad_call_with(domain, misalignment, text, 0, &result));
        CHECK(result == 0);

        OK(sdrad_call_filter(domain, twice, "abc", 3, output, 8, &result));
        CHECK(result == 6 && !strcmp(output, "abcabc.."));
        OK(sdrad_call_filter(domain, twice, NULL, 0, output, 8, &result));
        CHECK(result == -5);
        CHECK(sdrad_call_filter(domain, twice, "12345", 5, output, 8, NULL) == SDRAD_INVALID_VALUE);
        CHECK(sdrad_error_was_reset() && !strcmp(output, "abcabc.."));
        sdrad_stats stats;
        CHECK(!sdrad_get_stats(domain, &stats) && stats.rewinds == (flags ? 3u : 2u));
        OK(sdrad_call_filter(domain, twice, output + 1, 2, output, 8, NULL));
        CHECK(sdrad_call_filter(domain, overrun, "123", 3, output, 2, NULL) == SDRAD_INVALID_VALUE);
        CHECK(!strcmp(output, "bcbcbc.."));
    }
}

void memory_lasts(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    void *block;
    char *copy, bytes[5];
    OK(sdrad_malloc(domain, 64, &block));
    OK(sdrad_write(domain, block, "kept", 5));
    OK(sdrad_checkpoint(domain));
    call(domain, scribble, block);
    OK(sdrad_read_string(domain, block, &copy));
    CHECK(!strcmp(copy, "!ept"));
    free(copy);
    CHECK(sdrad_read(domain, &counter, bytes, 4) == SDRAD_INVALID_VALUE && !sdrad_error_was_reset());
    CHECK(sdrad_write(domain, &counter, "oops", 4) == SDRAD_ACCESS_VIOLATION && counter == 0);
    OK(sdrad_read(domain, block, bytes, 5));
    CHECK(!strcmp(bytes, "kept"));
    OK(sdrad_free(domain, block));
    CHECK(sdrad_free(domain, block) == SDRAD_ABORT);
    OK(sdrad_reset(domain));
    CHECK(sdrad_malloc(domain, SIZE_MAX, &block) == SDRAD_OUT_OF_MEMORY && !block);
}

static intptr_t hoard(void *unused)
{
    for (;;)
        scribble(malloc(4096));
    return unused != NULL;
}

static intptr_t read_a_byte(void *descriptor)
{
    char byte;
    return read((intptr_t)descriptor, &byte, 1) == 1 ? byte : -1;
}

static intptr_t call_pointer(void *function)
{
    return ((sdrad_function)function)(NULL);
}

void advice_names_the_functions_of_c(void)
{
    char text[] = "kept";
    CHECK(sdrad_call(start(DEFAULTS), scribble, text, NULL));
    SAYS("`sdrad_call_mut`");
    CHECK(sdrad_call(start(DEFAULTS), call_pointer, count, NULL));
    SAYS("virtual function");
    CHECK(sdrad_call(start((sdrad_options){.flags = SDRAD_NO_HOST_ACCESS}), length, text, NULL));
    SAYS("`sdrad_call_with`");
    sdrad_domain *tiny;
    CHECK(sdrad_domain_new(&(sdrad_options){.memory_limit = 64}, &tiny) || sdrad_call(tiny, hoard, NULL, NULL));
    SAYS("`memory_limit`");
}

void limits_and_policies_hold(void)
{
    CHECK(sdrad_call(start((sdrad_options){.timeout_ms = 20}), hang, NULL, NULL) == SDRAD_TIMEOUT);
    sdrad_domain *domain = start((sdrad_options){.memory_limit = 8 << 20, .rewind_limit = 1});
    CHECK(sdrad_call(domain, hoard, NULL, NULL) == SDRAD_OUT_OF_MEMORY);
    CHECK(sdrad_call(domain, count, NULL, NULL) == SDRAD_DISABLED);

    /* A domain loads the plug-in under its policy. */
    char *policy;
    CHECK(asprintf(&policy, "version = 1\nbase = 'deny-all'\nread = ['/etc/passwd', '%s/plugin.so']", getenv("BUILT")) > 0);
    FILE *file = fopen("policy.toml", "w");
    CHECK(file && fputs(policy, file) >= 0 && fclose(file) == 0);
    sdrad_options both[] = {{.policy = policy}, {.policy_file = "policy.toml", .flags = SDRAD_HARDENED, .backend = SDRAD_BACKEND_PROCESS}};
    CHECK(fail_to_open("/etc/group") >= 0);
    for (int index = 0; index < 2; index++) {
        domain = start(both[index]);
        CHECK(call(domain, fail_to_open, "/etc/passwd") >= 0);
        CHECK(sdrad_call(domain, fail_to_open, "/etc/group", NULL) == SDRAD_SYSCALL_DENIED);
        SAYS("/etc/group");
    }
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "ab", 2) == 2);
    OK(sdrad_lend(domain, ends[0]));
    CHECK(call(domain, read_a_byte, (void *)(intptr_t)ends[0]) == 'a');
    intptr_t late = -1;
    sdrad_call(domain, read_a_byte, (void *)(intptr_t)ends[0], &late);
    CHECK(late == -1);
    OK(sdrad_lend(domain, ends[0]));
    CHECK(sdrad_call(domain, NULL, NULL, NULL) == SDRAD_MISUSE);
    sdrad_call(domain, read_a_byte, (void *)(intptr_t)ends[0], &late);
    CHECK(late == -1);

    CHECK(sdrad_domain_new(&(sdrad_options){.policy = "version = 1\n[flies]"}, &domain) == SDRAD_INVALID_VALUE);
    SAYS("flies");
    CHECK(sdrad_domain_new(&(sdrad_options){.policy_file = "missing.toml"}, &domain) == SDRAD_INVALID_VALUE);
    SAYS("missing.toml");
}

static intptr_t add_to_setting(void *amount)
{
    setting += (intptr_t)amount;
    return amount ? 0 : -1;
}

static intptr_t get_setting(void *unused)
{
    return setting + (unused != NULL);
}

static intptr_t configure_further(void *amount)
{
    return sdrad_configure(add_to_setting, amount);
}

void set_up_outlasts_resets(void)
{
    sdrad_domain *old = start(DEFAULTS);
    CHECK(call(old, get_setting, NULL) == 0);
    OK(sdrad_configure(add_to_setting, (void *)7));
    OK(sdrad_configure(configure_further, (void *)3));
    CHECK(sdrad_configure(add_to_setting, NULL) == SDRAD_SETUP);
    sdrad_domain *new = start((sdrad_options){.init = add_to_setting, .init_argument = (void *)5});
    CHECK(sdrad_call(new, scribble, NULL, NULL) == SDRAD_ACCESS_VIOLATION);
    CHECK(setting == 10 && call(old, get_setting, NULL) == 10 && call(new, get_setting, NULL) == 15);
    CHECK(sdrad_domain_new(&(sdrad_options){.init = scribble}, &new) == SDRAD_ACCESS_VIOLATION && !new);
    CHECK(sdrad_domain_new(&(sdrad_options){.init = add_to_setting}, &new) == SDRAD_SETUP);
    SAYS("returned -1");
}

static intptr_t write_to_grant(void *grant)
{
    size_t offset;
    OK(sdrad_grant_alloc(*(sdrad_grant *)grant, 6, &offset));
    strcpy((char *)((sdrad_grant *)grant)->address + offset, "hello");
    return offset;
}

static intptr_t let_a_child_write(void *grant)
{
    sdrad_domain *child = start(DEFAULTS);
    sdrad_grant passed;
    OK(sdrad_grant_pass_on(*(sdrad_grant *)grant, child, SDRAD_ACCESS_WRITE, &passed));
    OK(sdrad_grant_free(*(sdrad_grant *)grant, call(child, write_to_grant, &passed)));
    return call(child, write_to_grant, &passed);
}

void data_domains_are_shared(void)
{
    sdrad_domain *writer = start(DEFAULTS), *reader = start(DEFAULTS);
    sdrad_data *data;
    sdrad_grant out, in;
    void *address;
    char bytes[6];
    bool is_suspect;
    size_t own;
    OK(sdrad_data_new(1 << 16, &data));
    OK(sdrad_data_address(data, &address));
    OK(sdrad_data_alloc(data, 100, &own));
    OK(sdrad_data_write(data, own, "abc", 4));
    OK(sdrad_data_grant(data, writer, SDRAD_ACCESS_WRITE, &out));
    OK(sdrad_data_grant(data, reader, SDRAD_ACCESS_READ, &in));
    intptr_t at = call(writer, write_to_grant, &out);
    CHECK(!strcmp((char *)address + at, "hello") && call(reader, length, (char *)in.address + own) == 3);
    OK(sdrad_data_read(data, call(writer, let_a_child_write, &out), bytes, 6));
    CHECK(!strcmp(bytes, "hello"));
    CHECK(sdrad_call(reader, scribble, in.address, NULL) == SDRAD_ACCESS_VIOLATION);
    CHECK(sdrad_call(writer, scribble_and_abort, out.address, NULL) == SDRAD_ABORT);
    CHECK(!sdrad_data_is_suspect(data, &is_suspect) && is_suspect);
    OK(sdrad_data_clear_suspect(data));
    CHECK(!sdrad_data_is_suspect(data, &is_suspect) && !is_suspect);
    OK(sdrad_data_set_access(data, in, SDRAD_ACCESS_NONE));
    CHECK(sdrad_call(reader, length, in.address, NULL) == SDRAD_ACCESS_VIOLATION);
    CHECK(sdrad_data_read(data, 1 << 16, bytes, 1) == SDRAD_INVALID_VALUE);
    OK(sdrad_data_free(data, at));
    CHECK(sdrad_data_free(data, at) == SDRAD_INVALID_VALUE);
    OK(sdrad_data_close(data));
    CHECK(sdrad_data_address(data, &address) == SDRAD_MISUSE && sdrad_data_close(data) == SDRAD_MISUSE);
}

static intptr_t crash_a_child(void *depth)
{
    char text[] = "kept";
    sdrad_domain *child = start((sdrad_options){.rewind_depth = (size_t)depth});
    CHECK(sdrad_in_domain() && call(child, length, text) == 4 && call(child, count, NULL) == 101);
    sdrad_status status = sdrad_call(child, scribble, text, NULL);
    OK(sdrad_domain_close(child));
    return text[0] == 'k' ? status : 0;
}

void domains_nest(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    CHECK(!sdrad_in_domain() && call(domain, crash_a_child, (void *)1) == SDRAD_ACCESS_VIOLATION);
    CHECK(sdrad_call(domain, crash_a_child, (void *)2, NULL) == SDRAD_ACCESS_VIOLATION);
}

static intptr_t add_up(void *total, void *data, size_t size)
{
    CHECK(!sdrad_in_domain() && size == sizeof(int));
    return *(int *)data = *(int *)total += *(int *)data;
}

static void *ask(void *callback)
{
    int number = 20;
    intptr_t result;
    sdrad_status status = sdrad_call_host(callback, &number, sizeof number, &result);
    return (void *)(status ? -(intptr_t)status : result == number ? number : 0);
}

static intptr_t ask_on_two_threads(void *callback)
{
    pthread_t thread;
    void *result;
    ask(callback);
    CHECK(!pthread_create(&thread, NULL, ask, callback) && !pthread_join(thread, &result));
    return (intptr_t)result;
}

static intptr_t use_domain(void *domain, void *data, size_t size)
{
    CHECK(sdrad_domain_close(domain) == SDRAD_BUSY && size);
    return *(int *)data = sdrad_call(domain, count, NULL, NULL);
}

void callbacks_run_in_the_host(void)
{
    sdrad_domain *domain = start(DEFAULTS), *other = start(DEFAULTS);
    sdrad_callback *callback;
    int total = 2;
    OK(sdrad_callback_new(domain, add_up, &total, &callback));
    CHECK(call(domain, ask_on_two_threads, callback) == 42 && total == 42);
    CHECK(sdrad_call(domain, scribble, NULL, NULL) == SDRAD_ACCESS_VIOLATION);
    CHECK(call(domain, ask_on_two_threads, callback) == 82);
    CHECK(call(other, ask_on_two_threads, callback) == -SDRAD_STALE && ask(callback) == (void *)-SDRAD_MISUSE);
    OK(sdrad_callback_free(domain, callback));
    CHECK(sdrad_callback_free(domain, callback) == SDRAD_MISUSE);
    CHECK(call(domain, ask_on_two_threads, callback) == -SDRAD_STALE && total == 82);
    OK(sdrad_callback_new(domain, use_domain, domain, &callback));
    CHECK(call(domain, ask_on_two_threads, callback) == SDRAD_BUSY);
}

static void *keep_asking(void *callback)
{
    while (callback)
        ask(callback);
    return NULL;
}

static intptr_t start_asking(void *callback)
{
    return pthread_create(&(pthread_t){0}, NULL, keep_asking, callback);
}

void callback_of_a_thread_may_meet_the_end_of_a_call(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    sdrad_callback *callback;
    int total = 0;
    OK(sdrad_callback_new(domain, add_up, &total, &callback));
    CHECK(call(domain, start_asking, callback) == 0);
    for (int round = 1; round < 300 || !total; round++)
        CHECK(call(domain, count, NULL) == 100 + round);
}

static atomic_bool has_ended;

static void *keep_cancelling(void *domain)
{
    while (sdrad_call(domain, length, "", NULL) != SDRAD_BUSY)
        usleep(1000);
    for (; !has_ended; usleep(1000))
        OK(sdrad_cancel(domain));
    return NULL;
}

void another_thread_cancels(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    pthread_t thread;
    sdrad_status status;
    OK(sdrad_cancel(domain));
    CHECK(call(domain, count, NULL) == 101);
    pthread_create(&thread, NULL, keep_cancelling, domain);
    while ((status = sdrad_call(domain, hang, NULL, NULL)) == SDRAD_BUSY)
        continue;
    has_ended = true;
    pthread_join(thread, NULL);
    CHECK(status == SDRAD_CANCELLED && call(domain, count, NULL) == 101);
}

static intptr_t use_hosts_handle(void *domain)
{
    start(DEFAULTS);
    return sdrad_call(domain, count, NULL, NULL);
}

void misuse_gets_a_code(void)
{
    sdrad_domain *closed = start(DEFAULTS), *domain;
    sdrad_data *data;
    OK(sdrad_domain_close(closed));
    domain = start(DEFAULTS);
    OK(sdrad_data_new(1, &data));
    sdrad_domain *wrong[] = {NULL, closed, (void *)data, (void *)&counter, (void *)1, (void *)-1};
    void *place;
    char byte;
    for (size_t index = 0; index < sizeof wrong / sizeof *wrong; index++) {
        sdrad_domain *it = wrong[index];
        sdrad_status all[] = {
            sdrad_call(it, count, NULL, NULL), sdrad_reset(it), sdrad_checkpoint(it), sdrad_cancel(it),
            sdrad_malloc(it, 1, &place), sdrad_free(it, NULL), sdrad_lend(it, 2), sdrad_errno(it, &counter),
            sdrad_data_grant(data, it, SDRAD_ACCESS_READ, &(sdrad_grant){0}),
            it ? sdrad_domain_close(it) : SDRAD_MISUSE,
        };
        for (size_t each = 0; each < sizeof all / sizeof *all; each++)
            CHECK(all[each] == SDRAD_MISUSE);
    }
    SAYS("handle");
    sdrad_domain *unused;
    sdrad_status all[] = {
        sdrad_domain_new(NULL, NULL),
        sdrad_domain_new(&(sdrad_options){.flags = 64}, &unused),
        sdrad_domain_new(&(sdrad_options){.backend = 9}, &unused),
        sdrad_domain_new(&(sdrad_options){.reserved[7] = 1}, &unused),
        sdrad_domain_new(&(sdrad_options){.policy = "", .policy_file = ""}, &unused),
        sdrad_call(domain, NULL, NULL, NULL),
        sdrad_call(domain, (sdrad_function)(uintptr_t)&byte, NULL, NULL),
        sdrad_call_with(domain, count, NULL, 1, NULL),
        sdrad_call_mut(domain, count, &byte, -1, NULL),
        sdrad_call_filter(domain, twice, &byte, 1, NULL, 2, NULL),
        sdrad_malloc(domain, 1, NULL),
        sdrad_read_string(domain, "", NULL),
        sdrad_lend(domain, -1),
        sdrad_configure(NULL, NULL),
        sdrad_allow_difference(NULL),
        sdrad_callback_new(domain, NULL, NULL, &(sdrad_callback *){0}),
        sdrad_data_grant(data, domain, 7, &(sdrad_grant){0}),
        sdrad_data_alloc((void *)domain, 1, &(size_t){0}),
    };
    for (size_t each = 0; each < sizeof all / sizeof *all; each++)
        CHECK(all[each] == SDRAD_MISUSE || !fprintf(stderr, "number %zu\n", each));
    sdrad_options huge[] = {{.stack_size = SIZE_MAX}, {.memory_limit = SIZE_MAX, .timeout_ms = UINT64_MAX, .cpu_limit_ms = UINT64_MAX}};
    CHECK(sdrad_domain_new(&huge[0], &unused) == SDRAD_RESOURCE_LIMIT);
    CHECK(call(start(huge[1]), count, NULL) == 101);
    CHECK(sdrad_data_new(SIZE_MAX, &data) == SDRAD_RESOURCE_LIMIT);
    CHECK(sdrad_grant_alloc((sdrad_grant){0}, 1, &(size_t){0}) == SDRAD_UNSUPPORTED);
    CHECK(call(domain, count, NULL) == 101 && call(domain, use_hosts_handle, domain) == SDRAD_MISUSE);
}

void function_may_be_in_any_library(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    CHECK(call(domain, (sdrad_function)dlsym(RTLD_DEFAULT, "atol"), "42") == 42);
    void *library = dlopen("./liblate.so", RTLD_NOW);
    sdrad_function late = (sdrad_function)dlsym(library, "late_count");
    CHECK(chdir("/") == 0 && call(domain, late, NULL) == 1);
    dlclose(library);
    CHECK(call(domain, late, NULL) == 2 && late(NULL) == 1);
    CHECK(sdrad_call(domain, late, (void *)8, NULL) == SDRAD_ACCESS_VIOLATION);
    CHECK(call(domain, late, NULL) == 1);
    CHECK(sdrad_call(start((sdrad_options){.policy = "version = 1\nbase = \"deny-all\""}), late, NULL, NULL) == SDRAD_SYSCALL_DENIED);
    SAYS("liblate.so");
}

void library_is_the_hosts_file_and_binds_as_in_the_host(void)
{
    CHECK(system("cp liblate.so libold.so") == 0);
    sdrad_function old = (sdrad_function)dlsym(dlopen("./libold.so", RTLD_NOW), "late_count");
    CHECK(system("cp liblate.so libnew.so && mv libnew.so libold.so") == 0);
    CHECK(sdrad_call(start(DEFAULTS), old, NULL, NULL) == SDRAD_UNSUPPORTED);
    SAYS("has changed");

    dlopen("./libfirst.so", RTLD_NOW | RTLD_GLOBAL);
    sdrad_function ask_who = (sdrad_function)dlsym(dlopen("./liblate.so", RTLD_LAZY), "late_ask_who");
    CHECK(call(start(DEFAULTS), ask_who, NULL) == 1 && ask_who(NULL) == 1);
    CHECK(call(start(DEFAULTS), ask_who, NULL) == 1);
}

static void hook(void)
{
}

static intptr_t set_hook(void *set)
{
    ((void (*)(void (*)(void)))dlsym(dlopen(set, RTLD_NOW), "late_set_hook"))(hook);
    return 0;
}

void missed_hook_is_found(void)
{
    set_hook("./liblate.so");
    sdrad_function late = (sdrad_function)dlsym(dlopen("./liblate.so", RTLD_NOW), "late_count");
    CHECK(sdrad_call(start(DEFAULTS), late, NULL, NULL) == SDRAD_SETUP);
    SAYS("liblate");
    CHECK(call(start((sdrad_options){.init = set_hook, .init_argument = "./liblate.so"}), late, NULL) == 1);
    OK(sdrad_allow_difference("liblate"));
    CHECK(call(start(DEFAULTS), late, NULL) == 1);
}

static void say_goodbye(void)
{
    close(creat("goodbye", 0600));
}

static intptr_t register_goodbye(void *unused)
{
    return atexit(say_goodbye) + (unused != NULL);
}

void copy_in_another_namespace_is_refused(void)
{
    sdrad_domain *domain = start(DEFAULTS), *unused;
    void *apart = dlmopen(LM_ID_NEWLM, "./libsdrad.so", RTLD_NOW);
    CHECK(((__typeof__(&sdrad_domain_new))dlsym(apart, "sdrad_domain_new"))(NULL, &unused) == SDRAD_UNSUPPORTED);
    CHECK(strstr(((__typeof__(&sdrad_error_message))dlsym(apart, "sdrad_error_message"))(), "dlmopen"));
    CHECK(sdrad_call(domain, scribble, NULL, NULL) == SDRAD_ACCESS_VIOLATION);
}

/* For a program that has the static library. */
static void use_both_copies(bool own_is_first)
{
    sdrad_domain *own = own_is_first ? start(DEFAULTS) : NULL, *others;
    void *other = dlopen("./libsdrad.so", RTLD_NOW);
    __typeof__(&sdrad_call) others_call = dlsym(other, "sdrad_call");
    sdrad_function parse = (sdrad_function)dlsym(RTLD_DEFAULT, "atol");
    OK(((__typeof__(&sdrad_domain_new))dlsym(other, "sdrad_domain_new"))(NULL, &others));
    own = own ? own : start(DEFAULTS);
    signal(SIGSEGV, _exit);
    for (intptr_t round = 0, result; round < 3; round++) {
        CHECK(others_call != sdrad_call && !others_call(others, parse, "7", &result) && result == 7);
        CHECK(sdrad_call(own, parse, NULL, NULL) == SDRAD_ACCESS_VIOLATION);
        CHECK(others_call(others, parse, NULL, NULL) == SDRAD_ACCESS_VIOLATION);
    }
}

void executables_copy_starts_first(void)
{
    use_both_copies(true);
}

void librarys_copy_starts_first(void)
{
    use_both_copies(false);
}

static void fail_at_exit(void)
{
    if (sdrad_call(start(DEFAULTS), scribble, NULL, NULL) && sdrad_error_was_reset() &&
        strstr(sdrad_error_message(), "scribble"))
        _exit(puts("passed") < 0 || fflush(stdout));
    _exit(1);
}

void errors_are_reported_in_exit_handlers(void)
{
    atexit(fail_at_exit);
    CHECK(sdrad_call(start(DEFAULTS), scribble, NULL, NULL));
    exit(1);
}

void close_runs_exit_handlers_and_fork_works(void)
{
    sdrad_domain *domain = start(DEFAULTS);
    call(domain, register_goodbye, NULL);
    CHECK(access("goodbye", F_OK) != 0);
    OK(sdrad_domain_close(domain));
    CHECK(unlink("goodbye") == 0);
    int status;
    if (fork() == 0)
        _exit(sdrad_call(start(DEFAULTS), scribble, NULL, NULL));
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == SDRAD_ACCESS_VIOLATION);
}

static intptr_t make_key(void *unused)
{
    return unused ? 0 : (intptr_t)strdup("key");
}

void private_domain_hides_its_memory(void)
{
    for (uint32_t flags = 0; flags <= SDRAD_PRIVATE; flags += SDRAD_PRIVATE) {
        sdrad_domain *domain = start((sdrad_options){.flags = flags});
        void *key = (void *)call(domain, make_key, NULL);
        int ends[2];
        char byte;
        CHECK(call(domain, length, key) == 3 && pipe(ends) == 0);
        CHECK(write(ends[1], key, 1) == (flags ? -1 : 1));
        CHECK(sdrad_read(domain, key, &byte, 1) == (flags ? SDRAD_UNSUPPORTED : SDRAD_OK));
    }
}

int run_case(const char *name)
{
    Dl_info own;
    dladdr(run_case, &own);
    void *library = dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    ((void (*)(void))dlsym(library ? library : RTLD_DEFAULT, name))();
    puts("passed");
    return 0;
}
