// Usage: process CASE
//
// Each case prints what a process can see of itself, or of a call that the supervisor makes for it.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void show(const char *what, long result) {
    printf("%s: %s\n", what, result < 0 ? strerrorname_np(errno) : "ok");
}

static void nothing(int signal) { (void)signal; }

static void handle(int signal, int flags) {
    sigaction(signal, &(struct sigaction){.sa_handler = nothing, .sa_flags = flags}, NULL);
}

static void tick(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

// What it has inherited. Standard output may be closed, so this goes to a file.
static void state(void) {
    int is_open[16];
    for (int fd = 0; fd < 16; fd++) is_open[fd] = fcntl(fd, F_GETFD) >= 0;
    FILE *file = fopen("state", "w");
    sigset_t blocked;
    sigprocmask(SIG_SETMASK, NULL, &blocked);
    for (int fd = 0; fd < 16; fd++)
        if (is_open[fd]) fprintf(file, "open %d\n", fd);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        if (action.sa_handler == SIG_IGN) fprintf(file, "ignored %d\n", signal);
        if (sigismember(&blocked, signal)) fprintf(file, "blocked %d\n", signal);
    }
    fprintf(file, "parent %d, group %d, children %d\n", getppid(), getpgrp(), waitpid(-1, NULL, WNOHANG | __WALL));
}

static void files(void) {
    struct stat status;
    char text[256] = "";
    mkdir("made", 0700);
    umask(027);
    close(0);
    int fd = open("made/file", O_CREAT | O_WRONLY | O_CLOEXEC, 0666);
    fstat(fd, &status);
    printf("descriptor %d, flags %d, mode %o\n", fd, fcntl(fd, F_GETFD), status.st_mode);
    show("again", open("made/file", O_CREAT | O_EXCL, 0));
    show("chdir", chdir("made"));
    show("rename", rename("file", "other"));
    show("symlink", symlink("other", "link"));
    show("readlink", readlink("link", text, sizeof text));
    show("truncate", truncate(text, 7));
    stat("link", &status);
    printf("size %ld\n", (long)status.st_size);
    show("bad pointer", stat("link", (void *)8));
    show("below a file", open("other/x", O_RDONLY));
    show("chmod", chmod("other", 0));
    show("forbidden", open("other", O_RDONLY));
    show("own link", readlink("/proc/self", text, sizeof text));
    printf("is own %d\n", atoi(text) == getpid());
    show("own status", fscanf(fopen("/proc/self/stat", "r"), "%d", &fd));
    printf("is own %d\n", fd == getpid());
    show("own program", readlink("/proc/self/exe", memset(text, 0, sizeof text), sizeof text - 1));
    puts(strrchr(text, '/'));
}

static void *open_far_end(void *unused) {
    usleep(50000);
    show("write", write(open("fifo", O_WRONLY), "x", 1));
    return unused;
}

// An `open` that waits holds up no other call, and a signal ends it.
static void waits(void) {
    pthread_t thread;
    mkfifo("fifo", 0600);
    handle(SIGALRM, 0);
    tick(20000);
    show("interrupted", open("fifo", O_RDONLY));
    handle(SIGALRM, SA_RESTART);
    pthread_create(&thread, NULL, open_far_end, NULL);
    int fd = open("fifo", O_RDONLY);
    pthread_join(thread, NULL);
    show("restarted", fd);
}

// Natively no signal interrupts these.
static void storm(void) {
    int failures = 0;
    handle(SIGALRM, 0);
    tick(500);
    for (int round = 0; round < 2000; round++) failures += close(open("/dev/null", O_RDONLY)) + access("/", F_OK);
    printf("failures %d\n", failures);
    tick(0);
    int ends[2], poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    show("pipe", pipe(ends));
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event);
    if (!fork()) _exit(usleep(20000));
    if (!fork()) _exit(usleep(100000) + write(ends[1], "x", 1));
    show("past SIGCHLD", epoll_wait(poller, &event, 1, -1));
}

static void sockets(void) {
    int ends[2], sent = open("/dev/null", O_RDONLY);
    char byte = 'x', control[CMSG_SPACE(sizeof sent)] = "";
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, 1, control, sizeof control, 0};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof sent), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &sent, sizeof sent);
    struct sockaddr_un path = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    show("bind", bind(listener, (void *)&path, sizeof path));
    show("listen", listen(listener, 1));
    show("connect", connect(ends[0] = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&path, sizeof path));
    show("accept", ends[1] = accept(listener, NULL, NULL));
    show("sendmsg", sendmsg(ends[0], &message, 0));
    show("recvmsg", recvmsg(ends[1], &message, 0));
    memcpy(&sent, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof sent);
    printf("got %d, which reads %zd\n", sent, read(sent, &byte, 1));
    close(ends[1]);
    fflush(stdout);
    sendmsg(ends[0], &message, 0);
    puts("no SIGPIPE");
}

static void names(void) {
    struct stat status;
    char path[64];
    int ends[2];
    show("socketpair", socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    sprintf(path, "/proc/%d/fd/1", getpid());
    show("by number", open(path, O_WRONLY));
    show("its status", stat(path, &status));
    show("by thread", open("/proc/thread-self/fd/1", O_WRONLY));
    show("from the folder", fstatat(open("/proc/self/fd", O_RDONLY), "1", &status, 0));
    show("owner", fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}));
    struct ucred own = {getpid(), getuid(), getgid()};
    char control[CMSG_SPACE(sizeof own)] = "";
    struct msghdr message = {.msg_iov = &(struct iovec){path, 1}, 1, control, sizeof control, 0};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof own), SOL_SOCKET, SCM_CREDENTIALS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &own, sizeof own);
    show("credentials", sendmsg(ends[0], &message, 0));
}

// A call that a limit stops has no effect.
static void limits(void) {
    struct stat status;
    show("write", write(creat("made", 0600), "text", 4));
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, 10});
    show("grow", truncate("made", 11));
    show("no core", setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
    show("empty", open("made", O_WRONLY | O_TRUNC));
    show("create", open("fifo", O_WRONLY | O_CREAT, 0600));
    stat("made", &status);
    printf("size %ld, created %d\n", (long)status.st_size, !access("fifo", F_OK));
}

// A parent is killed while it forks. A child that stayed stopped would keep the pipe open.
static void kill_forking_parent(int round) {
    int ends[2], parent;
    if (pipe(ends)) exit(1);
    if (!(parent = fork())) {
        signal(SIGCHLD, SIG_IGN);
        for (int count = 0; count < 500 && fork(); count++) {}
        _exit(0);
    }
    close(ends[1]);
    usleep(500 + round % 100 * 20);
    kill(parent, SIGKILL);
    waitpid(parent, NULL, 0);
    if (read(ends[0], &parent, 1) || close(ends[0])) exit(1);
}

static void orphans(void) {
    for (int round = 0; round < 100; round++) kill_forking_parent(round);
}

// Succeeds once an orphan has been killed.
static void killed_orphan(void) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (int round = 0, status; round < 50000; round++) {
        kill_forking_parent(round);
        while (wait(&status) > 0)
            if (WIFSIGNALED(status)) return;
    }
    exit(1);
}

// Root gives up its rights, and then looks at its parent and itself.
static void drop(void) {
    char path[64], text[256];
    show("setuid", setgid(65534) || setuid(65534) ? -1 : 0);
    sprintf(path, "/proc/%d/maps", getppid());
    show("parent's mappings", open(path, O_RDONLY));
    sprintf(path, "/proc/%d/exe", getppid());
    show("parent's program", readlink(path, text, sizeof text));
    show("own descriptors", open("/proc/self/fd", O_RDONLY));
    show("root's file", open("made", O_CREAT | O_WRONLY, 0600));
}

// Runs a shell on a terminal of its own, as a job that is stopped, continued and interrupted.
static void terminal(char **words) {
    int master = posix_openpt(O_RDWR | O_NOCTTY), status;
    char line[64];
    unlockpt(master);
    if (fork()) {
        FILE *screen = fdopen(master, "r");
        for (const char *key = "\x1a\n\x03"; fgets(line, sizeof line, screen);) {
            if (!strstr(line, "ready")) continue;
            puts("ready");
            if (write(master, key++, 1) != 1) return;
        }
        wait(&status);
        printf("%d\n", WEXITSTATUS(status));
        return;
    }
    setsid();
    signal(SIGTTOU, SIG_IGN);
    int own = open(ptsname(master), O_RDWR), job = fork();
    if (!job) {
        setpgid(0, 0);
        tcsetpgrp(own, getpid());
        // Tests that run in the background of a script start with some of these ignored.
        signal(SIGINT, SIG_DFL);
        signal(SIGTSTP, SIG_DFL);
        for (int fd = 0; fd < 3; fd++) dup2(own, fd);
        _exit(execv(*words, words));
    }
    waitpid(job, &status, WUNTRACED);
    int was_stopped = WIFSTOPPED(status) && WSTOPSIG(status) == SIGTSTP;
    kill(-job, SIGCONT);
    dprintf(own, "ready\n");
    waitpid(job, &status, 0);
    _exit(100 * was_stopped + WTERMSIG(status));
}

int main(int count, char **words) {
    const char *name = count > 1 ? words[1] : "";
    if (!strcmp(name, "state")) state();
    if (!strcmp(name, "files")) files();
    if (!strcmp(name, "waits")) waits();
    if (!strcmp(name, "storm")) storm();
    if (!strcmp(name, "sockets")) sockets();
    if (!strcmp(name, "names")) names();
    if (!strcmp(name, "limits")) limits();
    if (!strcmp(name, "orphans")) orphans();
    if (!strcmp(name, "killed orphan")) killed_orphan();
    if (!strcmp(name, "drop")) drop();
    if (!strcmp(name, "reaper") && !prctl(PR_SET_CHILD_SUBREAPER, 1)) execv(words[2], words + 2);
    if (!strcmp(name, "terminal")) terminal(words + 2);
}
