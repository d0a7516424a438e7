#include "text/files.h"

#include "common/file.h"
#include "text/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MODEL_FILE "tokenizer.model"

static const char *const KNOWN[] = {
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "config.json", /* its model_type stands in for a missing tokenizer_class */
    MODEL_FILE,
    "generation_config.json",
};
_Static_assert(COUNT_OF(KNOWN) <= TEXT_MAX_FILES, "TextFiles must hold one of each file");

/* Mistral puts a version after the name, and Meta's first downloads keep one file above the models' folders.
 * `out` need not exist. */
static bool find_model_file(const char *folder, Path *out, Error *err) {
    static const char *const NAMES[] = {MODEL_FILE,       MODEL_FILE ".v1", MODEL_FILE ".v2",
                                        MODEL_FILE ".v3", MODEL_FILE ".v7", MODEL_FILE ".v7m1"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (!path_join(out, folder, NAMES[i], err))
            return false;
        if (file_exists(out->text))
            return true;
    }
    return path_join(out, folder, "consolidated.00.pth", err) &&
           path_join(out, folder, file_exists(out->text) ? "../" MODEL_FILE : MODEL_FILE, err);
}

static bool read_known(const char *folder, size_t known, TextFiles *files, Error *err) {
    Path path;
    bool is_model = strcmp(KNOWN[known], MODEL_FILE) == 0;
    if (is_model && text_files_have_json(files))
        return true;
    if (!(is_model ? find_model_file(folder, &path, err) : path_join(&path, folder, KNOWN[known], err)))
        return false;
    if (!file_exists(path.text))
        return true;
    Bytes content;
    if (!(is_model ? file_read : file_read_text)(path.text, TEXT_MAX_FILE_BYTES, &content, err))
        return false;
    files->files[files->count++] = (TextFile){KNOWN[known], content};
    return true;
}

bool text_files_read(const char *folder, TextFiles *out, Error *err) {
    *out = (TextFiles){0};
    struct stat status;
    if (stat(folder, &status) != 0)
        return error_input(err, "cannot open the model folder %s: %s", folder, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_input(err, "%s is not a folder. Name the folder that holds the model's files", folder);
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++)
        if (!read_known(folder, i, out, err)) {
            text_files_free(out);
            return false;
        }
    return true;
}

bool text_files_add(TextFiles *files, const char *name, const char *data, size_t size, Error *err) {
    size_t known = 0;
    while (known < COUNT_OF(KNOWN) && strcmp(KNOWN[known], name) != 0)
        known++;
    if (known == COUNT_OF(KNOWN))
        return error_input(err, "%s is not a tokenizer file", span_quote(span_of(name)).text);
    if (text_files_find(files, name))
        return error_input(err, "%s is given twice", name);
    if (size > TEXT_MAX_FILE_BYTES)
        return error_input(err, "%s is larger than the limit of %s", name,
                           size_text(TEXT_MAX_FILE_BYTES).text);
    Buffer copy = {0};
    if (!buffer_append(&copy, (Span){data, size}, err))
        return false;
    files->files[files->count++] = (TextFile){KNOWN[known], {copy.data, size}};
    return true;
}

const Bytes *text_files_find(const TextFiles *files, const char *name) {
    for (int i = 0; i < files->count; i++)
        if (strcmp(files->files[i].name, name) == 0)
            return &files->files[i].content;
    return NULL;
}

bool text_files_have_json(const TextFiles *files) {
    return text_files_find(files, "tokenizer.json") || text_files_find(files, "vocab.json") ||
           text_files_find(files, "merges.txt");
}

void text_files_free(TextFiles *files) {
    for (int i = 0; i < files->count; i++)
        free(files->files[i].content.data);
    *files = (TextFiles){0};
}
