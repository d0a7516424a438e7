#include "cli/batch/stamp.h"

#include "text/digest.h"

#include <inttypes.h>
#include <stdlib.h>

StampText stamp_text(ResultStamp stamp) {
    StampText out;
    snprintf(out.text, sizeof out.text, "%08" PRIx32 "-%08" PRIx32 "-%016" PRIx64 "-%d", stamp.options,
             stamp.model, stamp.request, stamp.line);
    return out;
}

bool stamp_parse(const char *text, ResultStamp *out) {
    uint64_t fields[4];
    const char *at = text;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char *end;
        fields[i] = strtoull(at, &end, i + 1 < COUNT_OF(fields) ? 16 : 10);
        at = end + (*end == '-');
    }
    *out = (ResultStamp){(uint32_t)fields[0], (uint32_t)fields[1], fields[2], (int)(fields[3] & INT32_MAX)};
    return strcmp(stamp_text(*out).text, text) == 0;
}

static uint64_t digest_option(const Option *option, const PromptOptions *flags) {
    const void *field = (const char *)flags + option->offset;
    uint64_t digest = digest_bytes(0, span_of(option->name));
    if (option->given_offset)
        digest = digest_number(digest, ((const bool *)flags)[option->given_offset]);
    if (option->kind == OPTION_BORROWED) {
        const char *text = *(const char *const *)field;
        return text ? digest_bytes(digest, span_of(text)) : digest;
    }
    if (option->kind == OPTION_LIST) {
        const OptionList *list = field;
        for (size_t i = 0; i < list->count; i++)
            digest = digest_bytes(digest, span_of(list->items[i]));
        return digest;
    }
    if (option->kind == OPTION_UINT64) {
        const OptionalUint64 *number = field;
        return number->given ? digest_number(digest, number->value) : digest;
    }
    return digest_bytes(digest, (Span){field, option->size});
}

/* Only these count, so that a new version's new flag does not disown a file. */
static bool is_changed(const Option *option, const PromptOptions *flags) {
    PromptOptions defaults = {0};
    Error err;
    return option->offset < offsetof(PromptOptions, input) &&
           (!option->initial || option_parse(option, option->initial, &defaults, &err)) &&
           digest_option(option, flags) != digest_option(option, &defaults);
}

uint32_t stamp_options(const PromptOptions *flags) {
    PromptOptions telling = *flags;
    telling.timeout = 0;
    telling.priority = 0;
    telling.cache_salt = NULL;
    uint64_t digest = 0;
    for (const Option *option = PROMPT_OPTIONS; option < PROMPT_OPTIONS + PROMPT_OPTION_COUNT; option++)
        if (is_changed(option, &telling))
            digest = digest_number(digest, digest_option(option, &telling));
    return (uint32_t)digest;
}

const Option *stamp_find_flag(const PromptOptions *flags) {
    for (const Option *option = PROMPT_OPTIONS; option < PROMPT_OPTIONS + PROMPT_OPTION_COUNT; option++)
        if (is_changed(option, flags))
            return option;
    return NULL;
}

uint32_t stamp_model(const LlmReplica *replica) {
    return (uint32_t)digest_bytes(digest_bytes(0, span_of(replica->model)), span_of(replica->dtype)) | 1;
}

uint64_t stamp_request(RequestLine line) {
    return digest_bytes(0, span_of(line.text));
}
