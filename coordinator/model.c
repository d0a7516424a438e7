#include "coordinator/model.h"

#include <stdlib.h>

static bool read_files(TextModel *model, const Wire__Join *join, Error *err) {
    TextFiles files = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < join->n_files + join->n_more_files; i++) {
        const Wire__File *file = i < join->n_files ? join->files[i] : join->more_files[i - join->n_files];
        const char *content = file->content.len ? (const char *)file->content.data : "";
        ok = text_files_add(&files, file->name, content, file->content.len, err);
    }
    model->tokenizer = ok ? tokenizer_create(&files, err) : NULL;
    model->chat = model->tokenizer ? chat_create(model->tokenizer, &files, err) : NULL;
    text_files_free(&files);
    return model->chat != NULL;
}

static bool keep_end_tokens(TextModel *model, const Wire__Join *join, Error *err) {
    if (join->n_end_tokens > WIRE_MAX_STOP_IDS)
        return error_input(err, "it has more than %d end tokens", WIRE_MAX_STOP_IDS);
    model->end_tokens = calloc(join->n_end_tokens + 1, sizeof *model->end_tokens);
    for (size_t i = 0; model->end_tokens && i < join->n_end_tokens; i++)
        model->end_tokens[model->end_token_count++] = join->end_tokens[i];
    return model->end_tokens || error_no_memory(err);
}

TextModel *model_create(const Wire__Join *join, const char *tool_format, Error *err) {
    TextModel *model = malloc(sizeof *model);
    if (!model) {
        error_no_memory(err);
        return NULL;
    }
    *model = (TextModel){.references = 1};
    defaults_read(join, &model->defaults, &model->defaults_failure);
    if (keep_end_tokens(model, join, err) && read_files(model, join, err))
        model->dialect =
            dialect_create(model->tokenizer, model->chat, *tool_format ? tool_format : NULL, err);
    if (model->dialect)
        return model;
    model_release(model);
    return NULL;
}

TextModel *model_retain(TextModel *model) {
    model->references++;
    return model;
}

bool model_ends_at(const TextModel *model, int32_t id) {
    for (size_t i = 0; i < model->end_token_count; i++)
        if (model->end_tokens[i] == id)
            return true;
    return false;
}

void model_release(TextModel *model) {
    if (!model || --model->references > 0)
        return;
    free(model->end_tokens);
    dialect_free(model->dialect);
    chat_free(model->chat);
    tokenizer_free(model->tokenizer);
    free(model);
}
