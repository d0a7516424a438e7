#include "text/sentencepiece.h"

#include "text/unicode.h"

#define SPACE "\u2581"

/* The numbers in sentencepiece_model.proto. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4 };
enum { TRAINER_TYPE = 3, TRAINER_SPACE_LAST = 24, TRAINER_BYTE_FALLBACK = 35, TRAINER_BPE = 2 };
enum { TRAINER_BOS = 41, TRAINER_EOS = 42 };
enum { NORMALIZER_RULES = 2, NORMALIZER_PREFIX = 3, NORMALIZER_SQUEEZE = 4, NORMALIZER_ESCAPE = 5 };

/* Fields are read in place, so that no file can ask for memory before its pieces are counted. */
typedef struct {
    uint64_t number;
    uint64_t value; /* of a varint, or the bits of a fixed-size field */
    Span bytes;
} Field;

static bool take_varint(Span *rest, uint64_t *out) {
    *out = 0;
    for (size_t i = 0; i < MIN(rest->size, 10); i++) {
        *out |= (uint64_t)(rest->data[i] & 0x7f) << 7 * i;
        if (!(rest->data[i] & 0x80)) {
            *rest = span_slice(*rest, i + 1, rest->size);
            return true;
        }
    }
    return false;
}

/* False at the end, and at a malformed field, which stays in `message`. */
static bool next_field(Span *message, Field *out) {
    enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
    Span rest = *message;
    uint64_t key, size = 0;
    if (!take_varint(&rest, &key))
        return false;
    *out = (Field){.number = key >> 3};
    uint64_t type = key & 7;
    if (type == FIXED32 || type == FIXED64)
        size = type == FIXED32 ? 4 : 8;
    else if ((type != VARINT && type != BYTES) || !take_varint(&rest, type == BYTES ? &size : &out->value))
        return false;
    if (size > rest.size)
        return false;
    out->bytes = span_slice(rest, 0, size);
    if (type != BYTES)
        memcpy(&out->value, rest.data, size);
    *message = span_slice(rest, size, rest.size);
    return true;
}

static bool is_message(Span message) {
    for (Field field; next_field(&message, &field);)
        ;
    return message.size == 0;
}

/* The last of that number counts. With none, the result's number is 0. */
static Field find_field(Span message, uint64_t number, uint64_t fallback) {
    Field found = {.value = fallback, .bytes = span_of("")};
    for (Field field; next_field(&message, &field);)
        if (field.number == number)
            found = field;
    return found;
}

static bool check_settings(Span trainer, Span normalizer, Error *err) {
    const char *unbuilt =
        find_field(trainer, TRAINER_TYPE, 0).value != TRAINER_BPE ? "a model_type other than BPE"
        : find_field(normalizer, NORMALIZER_RULES, 0).bytes.size  ? "a normalization rule other than identity"
        : find_field(normalizer, NORMALIZER_SQUEEZE, true).value  ? "remove_extra_whitespaces"
        : !find_field(normalizer, NORMALIZER_ESCAPE, true).value  ? "escape_whitespaces=false"
        : find_field(trainer, TRAINER_SPACE_LAST, false).value    ? "treat_whitespace_as_suffix"
                                                                  : NULL;
    return !unbuilt || error_unsupported(err, "SentencePiece with %s", unbuilt);
}

/* The highest score merges first. A float's bits are in the order of its magnitude. */
static uint32_t rank_of(uint32_t score) {
    uint32_t middle = 1U << 31;
    return score >= middle ? score : middle - score;
}

typedef struct {
    Recipe *recipe;
    uint64_t id, bos, eos;
} Reader;

static bool add_whole(Recipe *recipe, Span text, Error *err) {
    json_t *token = json_pack("{ss% sb}", "content", text.data, text.size, "spelled", true);
    return json_array_append_new(json_member(recipe->pipeline, "added_tokens"), token) == 0 ||
           error_no_memory(err);
}

static bool add_unknown(Recipe *recipe, Span text, Error *err) {
    return recipe_model_add_special(recipe, text, "unk_token", err) &&
           recipe_model_set_stages(recipe, json_pack("{s{ss%}}", "model", "unk_token", text.data, text.size),
                                   err);
}

static bool add_piece(const Reader *reader, Span piece, Error *err) {
    Span text = find_field(piece, PIECE_TEXT, 0).bytes;
    if (!is_message(piece) || text.size == 0 || utf8_valid_size(text) < text.size)
        return error_damaged(err, "piece %d is malformed", (int)reader->id);
    if (text.size > RECIPE_MODEL_MAX_TOKEN_BYTES)
        return error_unsupported(err, "a piece of more than %d bytes", RECIPE_MODEL_MAX_TOKEN_BYTES);
    uint64_t type = find_field(piece, PIECE_TYPE, TYPE_NORMAL).value;
    uint32_t rank = rank_of((uint32_t)find_field(piece, PIECE_SCORE, 0).value);
    if (!recipe_model_add_token(reader->recipe, text, type == TYPE_NORMAL ? rank : 0, err))
        return false;
    const char *role = reader->id == reader->bos   ? "bos_token"
                       : reader->id == reader->eos ? "eos_token"
                                                   : NULL;
    switch (type) {
    case TYPE_UNKNOWN: return add_unknown(reader->recipe, text, err);
    case TYPE_CONTROL: return recipe_model_add_special(reader->recipe, text, role, err);
    case TYPE_USER_DEFINED: return add_whole(reader->recipe, text, err);
    default: return true;
    }
}

static bool add_pieces(Recipe *recipe, Span file, Span trainer, Error *err) {
    Reader reader = {recipe, .bos = find_field(trainer, TRAINER_BOS, 1).value,
                     .eos = find_field(trainer, TRAINER_EOS, 2).value};
    for (Field field; next_field(&file, &field); reader.id += field.number == MODEL_PIECE) {
        if (field.number != MODEL_PIECE)
            continue;
        if (reader.id == SENTENCEPIECE_MAX_PIECES)
            return error_unsupported(err, "a vocabulary of more than %d pieces", SENTENCEPIECE_MAX_PIECES);
        if (!add_piece(&reader, field.bytes, err))
            return false;
    }
    return true;
}

/* SentencePiece puts a space before each stretch of text between special tokens. With "legacy" false,
 * transformers puts one only at the start of the whole. */
static json_t *describe_spaces(bool prefix, bool legacy) {
    if (prefix && !legacy)
        return json_pack("{s{ss ss ss sb}}", "pre_tokenizer", "type", "Metaspace", "replacement", SPACE,
                         "prepend_scheme", "first", "split", false);
    return json_pack("{s{ss s[{ss ss} {ss s{ss} ss}]}}", "normalizer", "type", "Sequence", "normalizers",
                     "type", "Prepend", "prepend", prefix ? SPACE : "", "type", "Replace", "pattern",
                     "String", " ", "content", SPACE);
}

static json_t *describe_rest(bool prefix, bool byte_fallback) {
    // clang-format off
    return json_pack("{s{sb sb} s{ss s[{ss s{ss} ss} {ss} {ss} {ss ss si}]}}",
        "model", "fuse_unk", true, "byte_fallback", byte_fallback,
        "decoder", "type", "Sequence", "decoders",
            "type", "Replace", "pattern", "String", SPACE, "content", " ",
            "type", "ByteFallback",
            "type", "Fuse",
            "type", "Strip", "content", " ", "start", (int)prefix);
    // clang-format on
}

bool sentencepiece_read(Recipe *recipe, Span file, Error *err) {
    Field trainer = find_field(file, MODEL_TRAINER, 0), normalizer = find_field(file, MODEL_NORMALIZER, 0);
    if (!is_message(file) || !trainer.number || !normalizer.number || !is_message(trainer.bytes) ||
        !is_message(normalizer.bytes))
        return error_damaged(err, "it is neither a whole SentencePiece model nor tiktoken's list of tokens");
    bool prefix = find_field(normalizer.bytes, NORMALIZER_PREFIX, true).value, legacy = true;
    bool byte_fallback = find_field(trainer.bytes, TRAINER_BYTE_FALLBACK, false).value;
    if (!field_flag(recipe->config, "add_prefix_space", &prefix, err) ||
        !field_flag(recipe->config, "legacy", &legacy, err))
        return error_context(err, "its tokenizer_config.json");
    return check_settings(trainer.bytes, normalizer.bytes, err) &&
           add_pieces(recipe, file, trainer.bytes, err) &&
           recipe_model_set_stages(recipe, describe_spaces(prefix, legacy), err) &&
           recipe_model_set_stages(recipe, describe_rest(prefix, byte_fallback), err);
}
