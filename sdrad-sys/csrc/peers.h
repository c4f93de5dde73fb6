/*
 * Host and signal context: what the copies of sdrad in one process share. sdrad.h includes this.
 *
 * Each shared library may hold a copy, of any version. A copy is a peer once it has
 * joined, and is then never unloaded. Peers have one table of signal actions, and
 * take turns on a thread's signal stack, GS base and dispatch selector.
 *
 * Other versions read these structs, the first two bytes of a thread's block, the
 * kick's value and the lists of interposers. So any change to them needs a new PEER_PROTOCOL.
 */
#ifndef SDRAD_PEERS_H
#define SDRAD_PEERS_H

struct sdrad_peer {
    struct sdrad_peer *_Atomic next;
    /* Its signal entry, up to where that has noted the stop. It passes on what is not its own. */
    const char *entry, *entry_noted;
    /* Whether this thread has called its domains. */
    bool (*knows_thread)(void);
    /*
     * Makes it arm this thread again before its next call. If `stack` is its signal
     * stack, it becomes the host's that was replaced. Null makes it forget that one.
     */
    void (*disarm)(stack_t *stack);
    /* Deals with a fault that it expects in host code. Returns whether this was one. */
    bool (*rescue)(int, siginfo_t *, ucontext_t *);
    /* Answers one of the PEER_ questions of layout.h. */
    bool (*answer)(int question, uint64_t, uint64_t);
};

/* This lies in the first peer. */
struct sdrad_common {
    struct sdrad_peer *_Atomic first;
    /* The signals for which the host has a handler, except the runtime's and glibc's. */
    _Atomic uint64_t handled_signals;
    uintptr_t restorer;
    _Atomic uint32_t sealed_keys;
    /* How many peers run domains behind keys, or -1 if the only one has hardened the host. */
    _Atomic int gates;
    /* The process whose table this is. A vfork child shares it, and must not change it. */
    _Atomic int owner;
    _Atomic bool writing;
    /* Whether a fault's handler starts with no signal blocked. The first runtime decides. */
    bool open_faults;
    _Atomic bool has_redirects;
    /* A seqlock with two copies: a writer fills the idle one, so a reader never waits for it. */
    struct {
        _Atomic unsigned version;
        struct action copies[2];
    } table[NSIG];
};

HIDDEN extern struct sdrad_peer sdrad_peer;
/* Null until some copy has joined. */
HIDDEN extern struct sdrad_common *_Atomic sdrad_joined;
HIDDEN extern struct sdrad_common sdrad_own_common;

static inline struct sdrad_common *common(void)
{
    struct sdrad_common *joined = sdrad_joined;
    return joined ? joined : &sdrad_own_common;
}

#define FOR_EACH_PEER(peer) for (struct sdrad_peer *peer = common()->first; peer; peer = peer->next)

HIDDEN void sdrad_peers_disarm(stack_t *stack);

#endif
