#include "text/tokenizer/sentencepiece.h"

#include "text/tokenizer/sentencepiece_model.pb-c.h"
#include "text/unicode.h"

#include <stdlib.h>

/* This holds the most pieces that we take. A file of empty ones would ask for several times as much. */
#define MAX_UNPACKED_BYTES (256 * MIB)

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4 };
enum { MODEL_TYPE_BPE = 2 };

static bool check_settings(const Spm__Trainer *trainer, const Spm__Normalizer *normalizer, Error *err) {
    const char *unbuilt = trainer->model_type != MODEL_TYPE_BPE  ? "a model_type other than BPE"
                          : normalizer->rules.len                ? "a normalization rule other than identity"
                          : normalizer->remove_extra_whitespaces ? "remove_extra_whitespaces"
                          : !normalizer->escape_whitespaces      ? "escape_whitespaces=false"
                          : trainer->treat_whitespace_as_suffix  ? "treat_whitespace_as_suffix"
                                                                 : NULL;
    return !unbuilt || error_unsupported(err, "SentencePiece with %s", unbuilt);
}

/* The highest score merges first. A float's bits are in the order of its magnitude. */
static uint32_t rank_of(float score) {
    uint32_t bits, middle = 1U << 31;
    memcpy(&bits, &score, sizeof bits);
    return bits >= middle ? bits : middle - bits;
}

static bool add_whole(Recipe *recipe, Span text, Error *err) {
    json_t *token = json_pack("{ss% sb}", "content", text.data, text.size, "spelled", true);
    return json_array_append_new(json_member(recipe->pipeline, "added_tokens"), token) == 0 ||
           error_no_memory(err);
}

static bool add_unknown(Recipe *recipe, Span text, Error *err) {
    return recipe_add_special(recipe, text, "unk_token", err) &&
           recipe_set_stages(recipe, json_pack("{s{ss%}}", "model", "unk_token", text.data, text.size), err);
}

static bool add_piece(Recipe *recipe, const Spm__Model *model, int id, Error *err) {
    const Spm__Piece *piece = model->pieces[id];
    Span text = {(const char *)piece->text.data, piece->text.len};
    if (text.size == 0 || utf8_valid_size(text) < text.size)
        return error_damaged(err, "piece %d is malformed", id);
    if (text.size > RECIPE_MODEL_MAX_TOKEN_BYTES)
        return error_unsupported(err, "a piece of more than %d bytes", RECIPE_MODEL_MAX_TOKEN_BYTES);
    if (!recipe_add_token(recipe, text, piece->type == TYPE_NORMAL ? rank_of(piece->score) : 0, err))
        return false;
    const char *role = id == model->trainer->bos_id   ? "bos_token"
                       : id == model->trainer->eos_id ? "eos_token"
                                                      : NULL;
    switch (piece->type) {
    case TYPE_UNKNOWN: return add_unknown(recipe, text, err);
    case TYPE_CONTROL: return recipe_add_special(recipe, text, role, err);
    case TYPE_USER_DEFINED: return add_whole(recipe, text, err);
    default: return true;
    }
}

static bool too_many_pieces(Error *err) {
    return error_unsupported(err, "a vocabulary of more than %d pieces", SENTENCEPIECE_MAX_PIECES);
}

static bool add_pieces(Recipe *recipe, const Spm__Model *model, Error *err) {
    if (model->n_pieces > SENTENCEPIECE_MAX_PIECES)
        return too_many_pieces(err);
    for (int id = 0; id < (int)model->n_pieces; id++)
        if (!add_piece(recipe, model, id, err))
            return false;
    return true;
}

/* SentencePiece puts a space before each stretch of text between special tokens. With "legacy" false,
 * transformers puts one only at the start of the whole. */
static json_t *describe_spaces(bool prefix, bool legacy) {
    if (prefix && !legacy)
        return json_pack("{s{ss ss ss sb}}", "pre_tokenizer", "type", "Metaspace", "replacement",
                         SENTENCEPIECE_SPACE, "prepend_scheme", "first", "split", false);
    return json_pack("{s{ss s[{ss ss} {ss s{ss} ss}]}}", "normalizer", "type", "Sequence", "normalizers",
                     "type", "Prepend", "prepend", prefix ? SENTENCEPIECE_SPACE : "", "type", "Replace",
                     "pattern", "String", " ", "content", SENTENCEPIECE_SPACE);
}

static json_t *describe_rest(bool prefix, bool byte_fallback) {
    // clang-format off
    return json_pack("{s{sb sb} s{ss s[{ss s{ss} ss} {ss} {ss} {ss ss si}]}}",
        "model", "fuse_unk", true, "byte_fallback", byte_fallback,
        "decoder", "type", "Sequence", "decoders",
            "type", "Replace", "pattern", "String", SENTENCEPIECE_SPACE, "content", " ",
            "type", "ByteFallback",
            "type", "Fuse",
            "type", "Strip", "content", " ", "start", (int)prefix);
    // clang-format on
}

static bool read_model(Recipe *recipe, const Spm__Model *model, Error *err) {
    bool prefix = model->normalizer->add_dummy_prefix, legacy = true;
    if (!field_flag(recipe->config, "add_prefix_space", &prefix, err) ||
        !field_flag(recipe->config, "legacy", &legacy, err))
        return error_context(err, "its tokenizer_config.json");
    return check_settings(model->trainer, model->normalizer, err) && add_pieces(recipe, model, err) &&
           recipe_set_stages(recipe, describe_spaces(prefix, legacy), err) &&
           recipe_set_stages(recipe, describe_rest(prefix, model->trainer->byte_fallback), err);
}

/* `context` counts the bytes asked for. */
static void *take_memory(void *context, size_t size) {
    enum { MALLOC_OVERHEAD = 16 };
    size_t *taken = context;
    *taken += size + MALLOC_OVERHEAD;
    return *taken <= MAX_UNPACKED_BYTES ? malloc(size) : NULL;
}

static void give_memory(void *context, void *memory) {
    (void)context;
    free(memory);
}

bool sentencepiece_read(Recipe *recipe, Span file, bool *is_model, Error *err) {
    size_t taken = 0;
    ProtobufCAllocator allocator = {take_memory, give_memory, &taken};
    Spm__Model *model = spm__model__unpack(&allocator, file.size, (const uint8_t *)file.data);
    if (!model && taken > MAX_UNPACKED_BYTES)
        return too_many_pieces(err);
    *is_model = model && model->trainer && model->normalizer;
    bool ok = !*is_model || read_model(recipe, model, err);
    if (model)
        spm__model__free_unpacked(model, &allocator);
    return ok;
}
