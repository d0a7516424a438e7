#include "text/tokenizer/decoder.h"

#include "text/digest.h"
#include "text/tokenizer/byte_level.h"

#include <ctype.h>
#include <stdlib.h>

/* The decoders that treat each token alone, but for the text's first space, come to this. */
typedef struct {
    Span separator; /* goes before each token */
    Span space;     /* how the vocabulary spells a space; may be empty */
    bool byte_level, byte_fallback;
    bool fused; /* later steps see one text, not its tokens */
    bool drops_first_space;
} Rules;

static bool load_replace(Rules *rules, const json_t *json, Error *err) {
    rules->space = field_span(json_member(json_member(json, "pattern"), "String"));
    if (rules->space.size == 0 || !span_equals(field_span(json_member(json, "content")), span_of(" ")))
        return error_unsupported(err, "%s", "a Replace step that does not turn a string into a space");
    return true;
}

static bool load_metaspace(Rules *rules, const json_t *json, Error *err) {
    rules->drops_first_space =
        !span_equals(field_span(json_member(json, "prepend_scheme")), span_of("never")) &&
        !json_is_false(json_member(json, "add_prefix_space"));
    return field_text(json, "replacement", 1, UTF8_MAX_BYTES, &rules->space, err);
}

static bool load_strip(Rules *rules, const json_t *json, Error *err) {
    json_int_t start = json_integer_value(json_member(json, "start"));
    if (!rules->fused || rules->drops_first_space || start < 0 || start > 1 ||
        json_integer_value(json_member(json, "stop")) != 0 ||
        !span_equals(field_span(json_member(json, "content")), span_of(" ")))
        return error_unsupported(err, "%s", "a Strip step that takes more than the text's first space");
    rules->drops_first_space = start == 1;
    return true;
}

static bool load_step(Rules *rules, const json_t *json, Error *err) {
    enum { BYTE_LEVEL, METASPACE, REPLACE, BYTE_FALLBACK, FUSE, STRIP };
    static const char *const TYPES[] = {"ByteLevel", "Metaspace", "Replace", "ByteFallback",
                                        "Fuse",      "Strip",     NULL};
    int type = -1;
    if (!field_choice(json, "type", TYPES, &type, err))
        return false;
    bool respelled = rules->space.size > 0;
    if ((type < FUSE && rules->fused) || (type < BYTE_FALLBACK && respelled) ||
        (type == BYTE_LEVEL && rules->byte_fallback))
        return error_unsupported(err, "a %s step at this place in the Sequence", TYPES[type]);
    switch (type) {
    case BYTE_LEVEL: rules->byte_level = rules->fused = true; return true;
    case METASPACE: return load_metaspace(rules, json, err);
    case REPLACE: return load_replace(rules, json, err);
    case BYTE_FALLBACK: rules->byte_fallback = true; return true;
    case FUSE: rules->fused = true; return true;
    default: return load_strip(rules, json, err);
    }
}

static bool load_rules(Rules *rules, const json_t *json, Error *err) {
    /* With no decoder, transformers puts spaces between the tokens. */
    *rules = (Rules){.separator = span_of(json ? "" : " "), .drops_first_space = !json};
    StepList list;
    bool ok = field_steps(json, "decoders", &list, err);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = load_step(rules, list.steps[i], err);
    return ok || error_context(err, "decoder");
}

/* Such as <0x0A>. */
static bool is_byte_token(Span spelling) {
    return spelling.size == 6 && span_starts_with(spelling, span_of("<0x")) &&
           isxdigit((uint8_t)spelling.data[3]) && isxdigit((uint8_t)spelling.data[4]) &&
           spelling.data[5] == '>';
}

static bool append_decoded(const Rules *rules, Span spelling, ByteBuffer *out, Error *err) {
    if (rules->byte_level)
        return byte_level_read(spelling, out, err);
    if (rules->byte_fallback && is_byte_token(spelling)) {
        char byte = (char)strtol(spelling.data + 3, NULL, 16);
        return buffer_append(out, (Span){&byte, 1}, err);
    }
    if (rules->space.size > 0)
        return buffer_append_replacing(out, spelling, rules->space, span_of(" "), err);
    return buffer_append(out, rules->separator, err) && buffer_append(out, spelling, err);
}

static bool set_token(Decoder *decoder, const Rules *rules, int32_t id, Span spelling, Error *err) {
    size_t offset = decoder->text.size;
    if (spelling.size > 0 && !append_decoded(rules, spelling, &decoder->text, err))
        return false;
    decoder->places[id] = (TextPlace){(uint32_t)offset, (uint32_t)(decoder->text.size - offset)};
    return true;
}

bool decoder_load(Decoder *decoder, const json_t *json, const Vocabulary *vocabulary,
                  const AddedTokens *added, Error *err) {
    Rules rules;
    if (!load_rules(&rules, json, err) || !buffer_reserve(&decoder->text, vocabulary->text.size, err))
        return false;
    decoder->drops_first_space = rules.drops_first_space;
    decoder->size = MAX(vocabulary->size, added->size);
    decoder->places = calloc((size_t)decoder->size, sizeof *decoder->places);
    decoder->special = calloc((size_t)decoder->size, sizeof *decoder->special);
    if (!decoder->places || !decoder->special)
        return error_no_memory(err);
    for (int32_t id = 0; id < vocabulary->size; id++)
        if (!set_token(decoder, &rules, id, vocabulary_spelling(vocabulary, id), err))
            return false;
    for (const AddedToken *token = added->tokens; token < added->tokens + added->count; token++) {
        decoder->special[token->id] = token->special;
        if (!set_token(decoder, &rules, token->id, buffer_span(&token->text), err))
            return false;
    }
    return true;
}

void decoder_free(Decoder *decoder) {
    free(decoder->text.data);
    free(decoder->places);
    free(decoder->special);
}

uint64_t decoder_digest(uint64_t digest, const Decoder *decoder) {
    for (int32_t id = 0; id < decoder->size; id++) {
        TextPlace place = decoder->places[id];
        digest = digest_bytes(digest, (Span){decoder->text.data + place.offset, place.size});
        digest = digest_number(digest, decoder->special[id]);
    }
    return digest_number(digest, decoder->drops_first_space);
}
