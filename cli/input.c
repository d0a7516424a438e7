#include "cli/input.h"

#include "common/file.h"
#include "common/log.h"
#include "text/adapted.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_stdin(const char *path) {
    return strcmp(path, "-") == 0;
}

bool input_read(const char *path, size_t limit, Bytes *out, Error *err) {
    if (!is_stdin(path))
        return file_read_text(path, limit, out, err);
    return file_read_descriptor(STDIN_FILENO, input_name(path), limit, out, err) &&
           (file_decode_text(out, err) || error_context(err, "%s", input_name(path)));
}

const char *input_name(const char *path) {
    return is_stdin(path) ? "stdin" : path;
}

bool input_find_model(const Settings *settings, ModelPaths *out, Error *err) {
    if (!model_paths_find(settings->model, settings->adapter, out, err))
        return false;
    if (out->adapter.text[0] && !settings->quiet)
        log_line(MERGING_LINE, out->adapter.text, out->base.text);
    return true;
}

Tokenizer *input_open_tokenizer(const Settings *settings, Error *err) {
    ModelPaths paths;
    TextFiles files;
    if (!model_paths_find(settings->model, settings->adapter, &paths, err) ||
        !text_files_read_adapted(paths.base.text, paths.adapter.text, &files, err))
        return NULL;
    Tokenizer *tokenizer = tokenizer_create(&files, err);
    text_files_free(&files);
    if (!tokenizer)
        error_add_context(err, "%s", model_paths_name(&paths));
    return tokenizer;
}

/* The same text must give the same tokens, whichever system saved it. */
static void unify_line_ends(Bytes *text) {
    size_t kept = 0;
    for (size_t i = 0; i < text->size; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = (char)(text->data[i] == '\r' ? '\n' : text->data[i]);
    text->size = kept;
}

bool input_read_tokens(const Settings *settings, const char *path, TokenIds *out, Error *err) {
    Tokenizer *tokenizer = input_open_tokenizer(settings, err);
    Bytes text = {0};
    bool ok = tokenizer && input_read(path, TOKENIZER_MAX_TEXT_BYTES, &text, err);
    if (ok) {
        unify_line_ends(&text);
        ok = tokenizer_encode(tokenizer, text.data, text.size, ENCODE_PROMPT, out, err) ||
             error_context(err, "%s", input_name(path));
    }
    free(text.data);
    tokenizer_free(tokenizer);
    return ok;
}
