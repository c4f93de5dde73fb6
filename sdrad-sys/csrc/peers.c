/*
 * Host: finds the other copies of sdrad in the process, and joins them. Inside a
 * domain no copy has joined.
 *
 * Each copy has an ELF note, whose type is its protocol. In every protocol the note
 * starts with the distance to a word that is null until a copy of that protocol has
 * joined. In this one the distances to its two lists of interposers follow.
 */
#include "sdrad.h"

#include <link.h>
#include <stdatomic.h>
#include <string.h>

struct sdrad_common sdrad_own_common;
__attribute__((used)) struct sdrad_common *_Atomic sdrad_joined;
struct sdrad_peer sdrad_peer = {
    .entry = sdrad_signal_entry,
    .entry_noted = sdrad_signal_noted,
    .knows_thread = sdrad_thread_is_known,
    .disarm = sdrad_thread_disarm,
    .rescue = sdrad_signal_rescue,
};

AT(sdrad_peer, next, PEER_NEXT);
AT(sdrad_peer, entry, PEER_ENTRY);
_Static_assert(PEER_PROTOCOL == 1 && sizeof(struct sdrad_peer) == 56 &&
                   sizeof(struct sdrad_common) == 4720 && THREAD_SELECTOR == 0 &&
                   THREAD_ATTENTION == 1 && KICK_VALUE == 0x5d4ad,
               "what peers share has changed, so PEER_PROTOCOL must");

#define TEXT(value) #value
#define EXPANDED(value) TEXT(value)

__asm__(".pushsection .note.sdrad, \"a\", %note\n"
        ".balign 4\n"
        ".long 6, 12, " EXPANDED(PEER_PROTOCOL) "\n"
        ".asciz \"sdrad\"\n"
        ".balign 4\n"
        ".long sdrad_joined - .\n"
        ".long sdrad_signal_interposers - .\n"
        ".long sdrad_thread_interposers - .\n"
        ".popsection");

typedef struct sdrad_common *_Atomic word;

static void *target_of(const int32_t *distance)
{
    return (char *)distance + *distance;
}

/* Returns the note's distances and protocol, if the object holds a copy. */
static const int32_t *note_of(const struct dl_phdr_info *object, uint32_t *protocol)
{
    for (const ElfW(Phdr) *header = object->dlpi_phdr;
         header < object->dlpi_phdr + object->dlpi_phnum; header++) {
        if (header->p_type != PT_NOTE || header->p_align == 8)
            continue;
        const char *at = (const char *)(object->dlpi_addr + header->p_vaddr);
        for (const char *end = at + header->p_memsz; end - at >= 24;) {
            const ElfW(Nhdr) *note = (const void *)at;
            if (note->n_namesz == 6 && !memcmp(note + 1, "sdrad", 6)) {
                *protocol = note->n_type;
                return (const int32_t *)(at + 20);
            }
            at += sizeof *note + ((note->n_namesz + 3ul) & ~3ul) + ((note->n_descsz + 3ul) & ~3ul);
        }
    }
    return NULL;
}

static word *word_of(const struct dl_phdr_info *object, uint32_t *protocol)
{
    const int32_t *note = note_of(object, protocol);
    return note ? target_of(note) : NULL;
}

/* Takes over what a peer shares. Sets `*stranger` if the object has joined by another protocol. */
static int learn(struct dl_phdr_info *object, size_t size, void *stranger)
{
    uint32_t protocol;
    word *theirs = word_of(object, &protocol);
    (void)size;
    if (theirs && *theirs && protocol == PEER_PROTOCOL)
        sdrad_joined = *theirs;
    else if (theirs && *theirs)
        *(const char **)stranger = object->dlpi_name;
    return 0;
}

static int tell(struct dl_phdr_info *object, size_t size, void *shared)
{
    uint32_t protocol;
    word *theirs = word_of(object, &protocol);
    (void)size;
    if (theirs && protocol == PEER_PROTOCOL)
        *theirs = shared;
    return 0;
}

/* A copy that never starts a domain has a `sigaction` too, which must not bypass the peers. */
__attribute__((constructor(101))) static void look_for_peers(void)
{
    const char *stranger;
    dl_iterate_phdr(learn, &stranger);
}

/* The loader's lock is held, and keeps other copies out. */
static int join(struct dl_phdr_info *first, size_t size, void *stranger)
{
    (void)first, (void)size;
    dl_iterate_phdr(learn, stranger);
    if (*(const char **)stranger)
        return 1;
    struct sdrad_peer *_Atomic *place = &common()->first;
    while (*place && *place != &sdrad_peer)
        place = &(*place)->next;
    *place = &sdrad_peer;
    sdrad_joined = common();
    dl_iterate_phdr(tell, sdrad_joined);
    return 1;
}

/* src/peers.rs documents the rest of this file. */
HIDDEN const char *sdrad_peers_join(bool (*answer)(int, uint64_t, uint64_t))
{
    const char *stranger = NULL;
    sdrad_peer.answer = answer;
    dl_iterate_phdr(join, &stranger);
    return stranger;
}

static int has_interposer(struct dl_phdr_info *object, size_t size, void *function)
{
    uint32_t protocol;
    const int32_t *note = note_of(object, &protocol);
    const size_t lengths[] = {SIGNAL_INTERPOSERS, THREAD_INTERPOSERS};
    (void)size;
    for (size_t list = 0; note && protocol == PEER_PROTOCOL && list < 2; list++) {
        const struct interposer *all = target_of(note + 1 + list);
        for (size_t index = 0; index < lengths[list]; index++)
            if ((void *)all[index].function == function)
                return 1;
    }
    return 0;
}

HIDDEN bool sdrad_is_interposer(uintptr_t function)
{
    return function && dl_iterate_phdr(has_interposer, (void *)function);
}

HIDDEN bool sdrad_peers_ask(int question, uint64_t first, uint64_t second)
{
    FOR_EACH_PEER(peer)
        if (peer != &sdrad_peer && peer->answer(question, first, second))
            return true;
    return false;
}

void sdrad_peers_disarm(stack_t *stack)
{
    FOR_EACH_PEER(peer)
        if (peer != &sdrad_peer)
            peer->disarm(stack);
}

HIDDEN bool sdrad_peers_add_gate(void)
{
    static bool is_added;
    int count = common()->gates;
    while (!is_added && count >= 0)
        is_added = atomic_compare_exchange_weak(&common()->gates, &count, count + 1);
    return is_added;
}

HIDDEN bool sdrad_peers_allow_hardening(void)
{
    int count = 1;
    return atomic_compare_exchange_strong(&common()->gates, &count, -1) || count == -1;
}

HIDDEN void sdrad_peers_seal(uint32_t keys)
{
    common()->sealed_keys |= keys;
}

HIDDEN uint64_t sdrad_handled_signals(void)
{
    return common()->handled_signals;
}
