#include "checkpoint/layouts/gguf/end_tokens.h"

#include "gguf/values.h"
#include "model/model.h"

#include <stdlib.h>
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

static bool append(const GgufFile *file, json_t *ids, int64_t id, Error *err) {
    if (json_array_size(ids) == MODEL_MAX_EOS)
        return error_input(err, "%s has more than %d tokens that end an answer", file->path.text,
                           MODEL_MAX_EOS);
    return json_array_append_new(ids, json_integer(id)) == 0 || error_no_memory(err);
}

/* <|end|> ends Phi's answers. Beside <|return|>, as in gpt-oss, it ends only one message of an answer. */
static bool add_by_text(const GgufFile *file, GgufStrings tokens, GgufNumbers types, json_t *ids,
                        Error *err) {
    int64_t end = -1;
    bool has_return = false;
    for (size_t id = 0; id < tokens.count; id++) {
        Bytes token = tokens.items[id];
        bool is_control = id < types.count && types.items[id] == CONTROL_TOKEN;
        if ((is_among(token, UNMISTAKABLE, COUNT_OF(UNMISTAKABLE)) ||
             (is_control && is_among(token, IF_CONTROL, COUNT_OF(IF_CONTROL)))) &&
            !append(file, ids, (int64_t)id, err))
            return false;
        has_return = has_return || is_text(token, "<|return|>");
        end = is_text(token, "<|end|>") ? (int64_t)id : end;
    }
    return end < 0 || has_return || append(file, ids, end, err);
}

bool gguf_end_tokens(const GgufFile *file, json_t *ids, Error *err) {
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        int64_t id = -1;
        if (!gguf_integer(file, KEYS[i], &id, err) || (id >= 0 && !append(file, ids, id, err)))
            return false;
    }
    GgufStrings tokens = {0};
    GgufNumbers types = {0};
    bool ok = gguf_strings(file, "tokenizer.ggml.tokens", &tokens, err) &&
              gguf_numbers(file, "tokenizer.ggml.token_type", &types, err) &&
              add_by_text(file, tokens, types, ids, err);
    free(tokens.items);
    free(types.items);
    return ok;
}
