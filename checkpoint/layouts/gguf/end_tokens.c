#include "checkpoint/layouts/gguf/end_tokens.h"

#include "gguf/values.h"
#include "model/model.h"

#include <string.h>

enum { CONTROL_TOKEN = 3 };

static const char *const KEYS[] = {
    "tokenizer.ggml.eos_token_id",     "tokenizer.ggml.eot_token_id",     "tokenizer.ggml.eom_token_id",
    "tokenizer.ggml.fim_pad_token_id", "tokenizer.ggml.fim_rep_token_id", "tokenizer.ggml.fim_sep_token_id",
};

/* These count whatever their type, which older converters often got wrong. */
static const char *const UNMISTAKABLE[] = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<end_of_utterance>",
    "<｜end▁of▁sentence｜>",
    "<|fim_pad|>",
    "<|fim_repo|>",
    "<|repo_name|>",
    "<|file_sep|>",
};

/* Some vocabularies have these as plain text, such as a tag of HTML. */
static const char *const IF_CONTROL[] = {"</s>", "<eos>",     "<EOT>",     "[EOT]",      "[EOS]",
                                         "[e~[", "<fim_pad>", "<fim-pad>", "<fim-repo>", "<reponame>"};

static bool is_text(Bytes token, const char *text) {
    return token.data[0] == text[0] && token.size == strlen(text) &&
           memcmp(token.data, text, token.size) == 0;
}

static bool is_among(Bytes token, const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (is_text(token, texts[i]))
            return true;
    return false;
}

typedef struct {
    const GgufFile *file;
    json_t *ids;
    int64_t end; /* the id of <|end|>, or -1 */
    bool has_return;
} Search;

static bool append(const Search *search, int64_t id, Error *err) {
    if (json_array_size(search->ids) == MODEL_MAX_EOS)
        return error_input(err, "%s has more than %d tokens that end an answer", search->file->path.text,
                           MODEL_MAX_EOS);
    return json_array_append_new(search->ids, json_integer(id)) == 0 || error_no_memory(err);
}

static bool consider_token(void *context, size_t id, Bytes token, Error *err) {
    Search *search = context;
    search->has_return = search->has_return || is_text(token, "<|return|>");
    if (is_text(token, "<|end|>"))
        search->end = (int64_t)id;
    double type = 0;
    if (is_among(token, IF_CONTROL, COUNT_OF(IF_CONTROL)) &&
        !gguf_number_at(search->file, "tokenizer.ggml.token_type", id, &type, err))
        return false;
    bool ends = type == CONTROL_TOKEN || is_among(token, UNMISTAKABLE, COUNT_OF(UNMISTAKABLE));
    return !ends || append(search, (int64_t)id, err);
}

bool gguf_end_tokens(const GgufFile *file, json_t *ids, Error *err) {
    Search search = {.file = file, .ids = ids, .end = -1};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        int64_t id = -1;
        if (!gguf_integer(file, KEYS[i], &id, err) || (id >= 0 && !append(&search, id, err)))
            return false;
    }
    const GgufKey *tokens = gguf_key(file, "tokenizer.ggml.tokens");
    if (tokens && !gguf_visit_short_strings(file, tokens, consider_token, &search, err))
        return false;
    /* <|end|> ends Phi's answers. Beside <|return|>, as in gpt-oss, it ends only one message of an answer. */
    return search.end < 0 || search.has_return || append(&search, search.end, err);
}
