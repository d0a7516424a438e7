#include "coordinator/model.h"

#include <stdlib.h>

static bool read_files(Model *model, const Wire__Join *join, Error *err) {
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

Model *model_create(const Wire__Join *join, Error *err) {
    Model *model = malloc(sizeof *model);
    if (!model) {
        error_no_memory(err);
        return NULL;
    }
    *model = (Model){.references = 1};
    if (read_files(model, join, err))
        return model;
    model_release(model);
    return NULL;
}

Model *model_retain(Model *model) {
    model->references++;
    return model;
}

void model_release(Model *model) {
    if (!model || --model->references > 0)
        return;
    chat_free(model->chat);
    tokenizer_free(model->tokenizer);
    free(model);
}
