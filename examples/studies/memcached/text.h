/* Follows memcached's tokeniser, and from there on runs that elsewhere. */
#include "isolate.h"

#define NO_REST UINT32_MAX

/* The last word stands for the rest of the line. */
struct words {
    uint32_t count;
    struct {
        uint32_t start, length;
    } all[MAX_TOKENS];
};

__thread bool parser_has_failed;

static intptr_t find_words(void *argument)
{
    static char *line;
    static size_t room;
    const struct job *job = argument;
    struct words *words = job->reply;
    token_t found[MAX_TOKENS];
    if (job->size > room)
        line = realloc(line, room = 2 * job->size);
    words->count = tokenize_command(memcpy(line, job->input, job->size), found, job->option);
    for (uint32_t index = 0; index < words->count; index++) {
        words->all[index].start = found[index].value ? found[index].value - line : NO_REST;
        words->all[index].length = found[index].length;
    }
    return (char *)&words->all[words->count] - (char *)words;
}

static size_t split_elsewhere(char *line, token_t *tokens, size_t most)
{
    size_t size = strlen(line), end = 0;
    const struct words *words = parse_elsewhere(find_words, (struct job){line, size + 1, most});
    for (size_t index = 0; words && index < words->count && words->count <= most; index++) {
        size_t start = words->all[index].start, length = words->all[index].length;
        if (index + 1 == words->count && (start == NO_REST || (index && start >= end && start < size))) {
            tokens[index] = (token_t){start == NO_REST ? NULL : line + start, 0};
            return index + 1;
        }
        if (!length || start < end || start + length > size)
            break;
        tokens[index] = (token_t){line + start, length};
        line[start + length] = '\0';
        end = start + length + 1;
    }
    if (words)
        distrust_parser();
    parser_has_failed = true;
    tokens[0] = (token_t){NULL, 0};
    return 1;
}

#define tokenize_command split_elsewhere
