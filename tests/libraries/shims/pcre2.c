/* Runs on the host and inside a domain. */
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static pcre2_code *compile(const char *pattern) {
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
    if (!code || pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) != 0)
        abort();
    return code;
}

/* Stores the bounds of up to `capacity` matches, and returns their number.
 * `pcre2_jit_match` never falls back to the interpreter. */
size_t shim_pcre2_find(const char *pattern, const unsigned char *subject, size_t size,
                       size_t (*bounds)[2], size_t capacity) {
    pcre2_code *code = compile(pattern);
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, NULL);
    PCRE2_SIZE *found = pcre2_get_ovector_pointer(match);
    size_t count = 0, start = 0;

    while (count < capacity && pcre2_jit_match(code, subject, size, start, 0, match, NULL) > 0) {
        bounds[count][0] = found[0];
        bounds[count++][1] = start = found[1];
    }
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return count;
}

void shim_pcre2_jit_size(const char *pattern, size_t *size) {
    pcre2_code *code = compile(pattern);
    pcre2_pattern_info(code, PCRE2_INFO_JITSIZE, size);
    pcre2_code_free(code);
}
