#include "text/files.h"

#include "common/tokenizer_file.h"
#include "common/volume.h"
#include "gguf/find.h"
#include "text/buffer.h"
#include "text/gguf/convert.h"
#include "text/quote.h"

#include <stdlib.h>

static const char *const KNOWN[] = {
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "config.json", /* its model_type stands in for a missing tokenizer_class */
    TOKENIZER_MODEL_FILE,
    TIKTOKEN_MODEL_FILE,
    "generation_config.json",
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja", /* no request can choose one of another name */
    "chat_template.json",
    "processor_config.json",
};
_Static_assert(COUNT_OF(KNOWN) <= TEXT_MAX_FILES, "TextFiles must hold one of each file");

static bool read_known(const char *folder, size_t known, TextFiles *files, Error *err) {
    Path path;
    bool is_model = strcmp(KNOWN[known], TOKENIZER_MODEL_FILE) == 0;
    bool is_list = strcmp(KNOWN[known], TIKTOKEN_MODEL_FILE) == 0;
    if ((is_model || is_list) && text_files_have_json(files))
        return true;
    if (!(is_model ? tokenizer_file_find(folder, &path, err) : path_join(&path, folder, KNOWN[known], err)))
        return false;
    if (!file_exists(path.text))
        return true;
    Bytes content;
    if (!(is_model || is_list ? file_read : file_read_text)(path.text, TEXT_MAX_FILE_BYTES, &content, err))
        return false;
    files->files[files->count++] = (TextFile){KNOWN[known], content};
    return true;
}

static bool convert_known(const GgufFile *gguf, size_t known, TextFiles *files, Error *err) {
    Bytes content;
    if (text_files_find(files, KNOWN[known]))
        return true;
    if (!gguf_convert_text(gguf, KNOWN[known], &content, err))
        return false;
    if (content.data)
        files->files[files->count++] = (TextFile){KNOWN[known], content};
    return content.size <= TEXT_MAX_FILE_BYTES ||
           error_input(err, "%s: its %s would be past the limit of %s. Use a model with another tokenizer",
                       gguf->path.text, KNOWN[known], size_text(TEXT_MAX_FILE_BYTES).text);
}

static bool convert_missing(const char *path, TextFiles *files, Error *err) {
    GgufFile gguf;
    if (!gguf_open(path, &gguf, err))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(KNOWN); i++)
        ok = convert_known(&gguf, i, files, err);
    gguf_close(&gguf);
    return ok;
}

bool text_files_read(const char *model, TextFiles *out, Error *err) {
    *out = (TextFiles){0};
    PathFacts facts = volume_look(model);
    if (facts.failure)
        return error_input(err, "cannot open the model folder %s: %s", model, strerror(facts.failure));
    Path gguf;
    if (!gguf_find(model, &gguf, err))
        return false;
    bool is_folder = facts.kind == PATH_FOLDER, is_gguf = gguf.text[0] != '\0', ok = true;
    if (!is_folder && !is_gguf)
        return error_input(err, "%s is not a folder. Name the folder that holds the model's files", model);
    for (size_t i = 0; ok && is_folder && i < COUNT_OF(KNOWN); i++)
        ok = read_known(model, i, out, err);
    ok = ok && (!is_gguf || convert_missing(gguf.text, out, err));
    if (!ok)
        text_files_free(out);
    return ok;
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
    ByteBuffer copy = {0};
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
