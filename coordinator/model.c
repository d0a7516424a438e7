#include "coordinator/model.h"

#include <stdlib.h>

static Tokenizer *read_tokenizer(const Wire__Join *join, Error *err) {
    TextFiles files = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < join->n_files; i++) {
        const Wire__File *file = join->files[i];
        const char *content = file->content.len ? (const char *)file->content.data : "";
        ok = text_files_add(&files, file->name, content, file->content.len, err);
    }
    Tokenizer *tokenizer = ok ? tokenizer_create(&files, err) : NULL;
    text_files_free(&files);
    return tokenizer;
}

Model *model_create(const Wire__Join *join, Error *err) {
    Model *model = malloc(sizeof *model);
    if (!model) {
        error_no_memory(err);
        return NULL;
    }
    *model = (Model){.tokenizer = read_tokenizer(join, err), .references = 1};
    if (model->tokenizer)
        return model;
    free(model);
    return NULL;
}

Model *model_retain(Model *model) {
    model->references++;
    return model;
}

void model_release(Model *model) {
    if (!model || --model->references > 0)
        return;
    tokenizer_free(model->tokenizer);
    free(model);
}
