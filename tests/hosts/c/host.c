/* A program that loads plug-ins, as an interpreter does. It does the steps in its arguments in turn. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

int host_version = 3;

/* Where plug-ins leave an address for each other. */
const void *host_note;

int host_answer(void)
{
    return 42;
}

/* The plug-in that was named last, and the one before it. */
static void *plugin, *other;
static char **steps;
static sem_t loaded;
static pthread_t elder;
static volatile sig_atomic_t ticks;

static void *load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        puts(dlerror());
        exit(1);
    }
    return library;
}

static void run_in(void *library, const char *step)
{
    fflush(stdout);
    ((void (*)(const char *))dlsym(library, "plugin_run"))(step);
}

static void run(const char *step)
{
    run_in(plugin, step);
}

void host_run_other(const char *step)
{
    run_in(other, step);
}

static void *run_both(void *unused)
{
    for (int round = 0; round < 20; round++) {
        run_in(plugin, "quiet-crash");
        run_in(other, "quiet-crash");
    }
    return unused;
}

static void on_tick(int number);

static void on_alarm(int number)
{
    run_in(other, number ? "count" : "");
    /* This one is pending when the handler returns. */
    signal(SIGALRM, on_tick);
    raise(SIGALRM);
}

static void *read_note(void *unused)
{
    int ends[2];
    puts(pipe(ends) == 0 && write(ends[1], host_note, 1) == 1 ? "read" : "refused");
    return unused;
}

void host_read_note_on_a_thread(void)
{
    pthread_t thread;
    read_note(NULL);
    pthread_create(&thread, NULL, read_note, NULL);
    pthread_join(thread, NULL);
    fflush(stdout);
}

static void *run_when_loaded(void *unused)
{
    sem_wait(&loaded);
    run("crash");
    run("count");
    return unused;
}

/*
 * Runs the function with 16 KiB of stack left, and with small stacks for the threads that it starts.
 * No thread's whole stack is that small on AArch64.
 */
static void *run_with_little_stack(void *function)
{
    pthread_attr_t attributes, usual;
    void *floor;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &floor, &size);
    pthread_attr_destroy(&attributes);
    pthread_getattr_default_np(&usual);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 32 << 10);
    pthread_setattr_default_np(&attributes);
    volatile char *filler = alloca((char *)&floor - (char *)floor - (16 << 10));
    *filler = 0;
    ((void (*)(void))function)();
    pthread_setattr_default_np(&usual);
    return NULL;
}

static void on_fault(int number)
{
    _exit(number);
}

/* It makes a system call, and uses the host's memory and thread-locals. */
static void on_tick(int number)
{
    static __thread int seen;
    seen += number + (getppid() > 0);
    ticks = seen > 0;
}

static void install_handlers(void (*install)(int, void (*)(int)))
{
    install(SIGSEGV, on_fault);
    install(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
}

static void install_directly(int number, void (*handler)(int))
{
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
}

static void take_step(const char *step)
{
    sigset_t all;
    sigfillset(&all);
    if (step[0] == '/' || step[0] == '.') {
        other = plugin;
        plugin = load(step);
    } else if (!strcmp(step, "unload")) {
        dlclose(plugin);
    } else if (!strcmp(step, "in-constructor")) {
        /* It ends a deadlock. */
        alarm(120);
        load("./libeager.so");
    } else if (!strcmp(step, "drop-with-little-stack")) {
        pthread_t thread;
        pthread_create(&thread, NULL, run_with_little_stack, dlsym(plugin, "plugin_drop"));
        pthread_join(thread, NULL);
    } else if (!strcmp(step, "start-thread")) {
        pthread_create(&elder, NULL, run_when_loaded, NULL);
    } else if (!strcmp(step, "finish-thread")) {
        sem_post(&loaded);
        pthread_join(elder, NULL);
    } else if (!strcmp(step, "crowd")) {
        pthread_t threads[6];
        for (int index = 0; index < 6; index++)
            pthread_create(&threads[index], NULL, run_both, NULL);
        for (int index = 0; index < 6; index++)
            pthread_join(threads[index], NULL);
    } else if (!strcmp(step, "alternate")) {
        signal(SIGALRM, on_tick);
        ualarm(200, 200);
        for (int round = 0; round < 5000; round++) {
            run_in(plugin, "quiet-count");
            run_in(other, "quiet-count");
        }
        ualarm(0, 0);
    } else if (!strcmp(step, "close-noted")) {
        close((int)(size_t)host_note);
    } else if (!strcmp(step, "other-in-handler")) {
        signal(SIGALRM, on_alarm);
        ualarm(20000, 0);
    } else if (!strcmp(step, "handlers")) {
        install_handlers(install_directly);
    } else if (!strcmp(step, "late-handlers")) {
        install_handlers(dlsym(load("./liblate.so"), "late_install"));
    } else if (!strcmp(step, "forget-ticks")) {
        ticks = 0;
    } else if (!strcmp(step, "ticks")) {
        puts(ticks ? "ticked" : "no tick");
    } else if (!strcmp(step, "block")) {
        pthread_sigmask(SIG_BLOCK, &all, NULL);
    } else if (!strcmp(step, "fork")) {
        fflush(stdout);
        if (fork()) {
            wait(NULL);
            puts("parent");
        }
    } else {
        run(step);
    }
}

void host_take_steps(void)
{
    while (*steps)
        take_step(*steps++);
}

int main(int count, char **arguments)
{
    steps = arguments + (count > 0);
    sem_init(&loaded, 0, 0);
    host_take_steps();
}
