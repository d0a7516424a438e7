#include "text/gguf/pipeline.h"

#include "text/gguf/merges.h"
#include "text/quote.h"

#include <stdlib.h>

typedef struct {
    const GgufFile *file;
    const GgufStyle *style;
    const GgufTokens *tokens;
    json_t *out;
    Error *err;
} Description;

/* Takes over `members`, which is NULL where there was no memory to make it. */
static bool put(const Description *state, json_t *members) {
    return json_object_update_new(state->out, members) == 0 || error_no_memory(state->err);
}

static bool starts_with_any(Span text, const char *const *starts) {
    for (; *starts; starts++)
        if (span_starts_with(text, span_of(*starts)))
            return true;
    return false;
}

static json_t *describe_added(const Description *state, size_t id, Span content) {
    static const char *const KEEP_SPACES[] = {"<unk>", "<s>", "<|endof", NULL};
    const GgufStyle *style = state->style;
    bool special = state->tokens->types[id] == TOKEN_USER_DEFINED ? style->all_special
                                                                  : !starts_with_any(content, style->visible);
    bool lstrip = style->swallow == SWALLOW_AROUND;
    bool rstrip = lstrip || (style->swallow == SWALLOW_AFTER && !starts_with_any(content, KEEP_SPACES));
    return json_pack("{sI ss% sb sb sb sb sb}", "id", (json_int_t)id, "content", content.data, content.size,
                     "single_word", false, "lstrip", lstrip, "rstrip", rstrip, "normalized", false, "special",
                     special);
}

/* The converter turns the marks in a user-defined token into spaces. Gemma's runs of them must be turned
 * back, since they come from merges. */
static bool respell(const Description *state, size_t id, ByteBuffer *out) {
    Span text = gguf_token_text(state->tokens, id);
    bool is_run = state->style->kind != STYLE_BYTES && state->tokens->types[id] == TOKEN_USER_DEFINED &&
                  text.size > 1 && strspn(text.data, " ") == text.size;
    out->size = 0;
    return is_run ? buffer_append_replacing(out, text, span_of(" "), span_of(GGUF_SPACE), state->err)
                  : buffer_append(out, text, state->err);
}

static bool list_token(const Description *state, size_t id, Span spelling, json_t *vocabulary,
                       json_t *added) {
    const json_t *earlier = json_object_getn(vocabulary, spelling.data, spelling.size);
    if (earlier)
        return error_bad_vocabulary(state->err, state->file, "tokens %lld and %zu are both %s",
                                    json_integer_value(earlier), id, span_quote(spelling).text);
    json_t *number = json_integer((json_int_t)id);
    return (json_object_setn_new_nocheck(vocabulary, spelling.data, spelling.size, number) == 0 &&
            (!gguf_token_is_added(state->tokens, id) ||
             json_array_append_new(added, describe_added(state, id, spelling)) == 0)) ||
           error_no_memory(state->err);
}

/* Added tokens are in the vocabulary too, which keeps their ids where fillers leave gaps. */
static bool list_tokens(const Description *state, json_t *vocabulary, json_t *added) {
    ByteBuffer spelling = {0};
    bool ok = true;
    for (size_t id = 0; ok && id < state->tokens->texts.count; id++)
        ok = state->tokens->types[id] == TOKEN_ABSENT ||
             (respell(state, id, &spelling) &&
              list_token(state, id, buffer_span(&spelling), vocabulary, added));
    free(spelling.data);
    return ok;
}

/* Null where no token has the role. */
static json_t *role_text(const GgufTokens *tokens, TokenRole role) {
    if (tokens->roles[role] < 0)
        return json_null();
    Span text = gguf_token_text(tokens, (size_t)tokens->roles[role]);
    return json_stringn(text.data, text.size);
}

static bool describe_model(const Description *state) {
    bool characters = state->style->kind != STYLE_BYTES;
    if (!put(state,
             json_pack("{s[] s{ss so sb sb sb s{}}}", "added_tokens", "model", "type", "BPE", "unk_token",
                       characters ? role_text(state->tokens, ROLE_UNK) : json_null(), "fuse_unk", characters,
                       "byte_fallback", characters, "ignore_merges", state->style->ignore_merges, "vocab")))
        return false;
    json_t *model = json_member(state->out, "model"), *vocabulary = json_member(model, "vocab");
    if (!list_tokens(state, vocabulary, json_member(state->out, "added_tokens")))
        return false;
    json_t *merges = state->style->kind == STYLE_SCORES
                         ? gguf_merges_derive(state->file, state->tokens, vocabulary, state->err)
                         : gguf_merges_read(state->file, vocabulary, state->err);
    return merges && (json_object_set_new(model, "merges", merges) == 0 || error_no_memory(state->err));
}

/* Appends `step`, which is NULL where there was no memory to make it, to the Sequence of a stage. */
static bool add_step(const Description *state, const char *stage, const char *list, json_t *step) {
    if (!json_member(state->out, stage))
        json_object_set_new(state->out, stage, json_pack("{ss s[]}", "type", "Sequence", list));
    return json_array_append_new(json_member(json_member(state->out, stage), list), step) == 0 ||
           error_no_memory(state->err);
}

static bool add_normalizer(const Description *state, json_t *step) {
    return add_step(state, "normalizer", "normalizers", step);
}

static bool add_pretokenizer(const Description *state, json_t *step) {
    return add_step(state, "pre_tokenizer", "pretokenizers", step);
}

static bool add_decoder(const Description *state, json_t *step) {
    return add_step(state, "decoder", "decoders", step);
}

static json_t *describe_byte_level(bool prefix, bool split) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", prefix, "trim_offsets", true,
                     "use_regex", split);
}

static json_t *describe_replace(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

/* The converter copies add_prefix_space from any config, but only GPT-2's kind of tokenizer follows it. */
static bool describe_bytes(const Description *state, bool prefix) {
    const GgufStyle *style = state->style;
    for (const char *const *split = style->splits; *split; split++)
        if (!add_pretokenizer(state, json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex",
                                               *split, "behavior", "Isolated", "invert", false)))
            return false;
    return add_pretokenizer(state, describe_byte_level(prefix && style->gpt2_split, style->gpt2_split)) &&
           add_decoder(state, describe_byte_level(false, false));
}

/* With no `scheme`, a space goes before each stretch of text, even one that starts with a space. */
static bool describe_characters(const Description *state, bool prefix, const char *scheme) {
    bool ok = prefix && scheme
                  ? add_pretokenizer(state, json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement",
                                                      GGUF_SPACE, "prepend_scheme", scheme, "split", false))
                  : (!prefix ||
                     add_normalizer(state, json_pack("{ss ss}", "type", "Prepend", "prepend", GGUF_SPACE))) &&
                        add_normalizer(state, describe_replace(" ", GGUF_SPACE));
    return ok && add_decoder(state, describe_replace(GGUF_SPACE, " ")) &&
           add_decoder(state, json_pack("{ss}", "type", "ByteFallback")) &&
           add_decoder(state, json_pack("{ss}", "type", "Fuse")) &&
           (!prefix || add_decoder(state, json_pack("{ss ss si si}", "type", "Strip", "content", " ", "start",
                                                    1, "stop", 0)));
}

/* `*out` is static, and stays NULL where the key is absent. */
static bool read_scheme(const Description *state, const char **out) {
    static const char KEY[] = GGUF_TOKENIZER "metaspace.prepend_scheme";
    static const char *const SCHEMES[] = {"never", "first", "always"};
    Bytes given = {0};
    if (!gguf_string(state->file, KEY, &given, state->err))
        return false;
    Span name = {given.data, given.size};
    for (size_t i = 0; given.data && i < COUNT_OF(SCHEMES); i++)
        *out = span_equals(name, span_of(SCHEMES[i])) ? SCHEMES[i] : *out;
    bool ok = *out || !given.data ||
              error_bad_vocabulary(state->err, state->file, "%s %s is unknown", KEY, span_quote(name).text);
    free(given.data);
    return ok;
}

static bool describe_steps(const Description *state) {
    const char *scheme = NULL;
    if (!read_scheme(state, &scheme))
        return false;
    bool never = scheme && strcmp(scheme, "never") == 0;
    bool nfc = state->style->nfc, prefix = scheme || state->style->kind == STYLE_SCORES;
    if (!gguf_flag(state->file, GGUF_TOKENIZER "normalizer.nfc", &nfc, state->err) ||
        !gguf_flag(state->file, GGUF_TOKENIZER "add_space_prefix", &prefix, state->err) ||
        (nfc && !add_normalizer(state, json_pack("{ss}", "type", "NFC"))))
        return false;
    return state->style->kind == STYLE_BYTES ? describe_bytes(state, prefix && !never)
                                             : describe_characters(state, prefix && !never, scheme);
}

static bool frame_with(const Description *state, TokenRole role, json_t *frame) {
    json_int_t id = state->tokens->roles[role];
    const char *name = gguf_role_name(role);
    if (id < 0) /* As in transformers, a role that no token has adds nothing. */
        return true;
    return (json_array_append_new(json_member(frame, "single"),
                                  json_pack("{s{ss si}}", "SpecialToken", "id", name, "type_id", 0)) == 0 &&
            json_object_set_new(json_member(frame, "special_tokens"), name,
                                json_pack("{ss s[I] s[o]}", "id", name, "ids", id, "tokens",
                                          role_text(state->tokens, role))) == 0) ||
           error_no_memory(state->err);
}

static json_t *describe_sequence(const char *name) {
    return json_pack("{s{ss si}}", "Sequence", "id", name, "type_id", 0);
}

static bool describe_frame(const Description *state) {
    bool bos = state->style->adds_bos, eos = false;
    if (!gguf_flag(state->file, GGUF_TOKENIZER "add_bos_token", &bos, state->err) ||
        !gguf_flag(state->file, GGUF_TOKENIZER "add_eos_token", &eos, state->err) ||
        !put(state,
             json_pack("{s{ss s[] s[oo] s{}}}", "post_processor", "type", "TemplateProcessing", "single",
                       "pair", describe_sequence("A"), describe_sequence("B"), "special_tokens")))
        return false;
    json_t *frame = json_member(state->out, "post_processor");
    return (!bos || frame_with(state, ROLE_BOS, frame)) &&
           (json_array_append_new(json_member(frame, "single"), describe_sequence("A")) == 0 ||
            error_no_memory(state->err)) &&
           (!eos || frame_with(state, ROLE_EOS, frame));
}

bool gguf_pipeline_describe(const GgufFile *file, const GgufStyle *style, const GgufTokens *tokens,
                            json_t *out, Error *err) {
    Description state = {file, style, tokens, out, err};
    return put(&state, json_pack("{ss}", "version", "1.0")) && describe_steps(&state) &&
           describe_frame(&state) && describe_model(&state);
}
