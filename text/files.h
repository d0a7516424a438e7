/* The files of a model folder that turn text into ids and back. A worker reads them and sends them to the
 * coordinator, which has no model folder. */
#pragma once

#include "common/error.h"

#define TEXT_MAX_FILES 16
#define TEXT_MAX_FILE_BYTES (128 * MIB)

typedef struct {
    const char *name; /* static; such as "tokenizer.json" */
    Bytes content;    /* followed by a NUL */
} TextFile;

/* Starts as {0}, and owns the contents. */
typedef struct {
    TextFile files[TEXT_MAX_FILES];
    int count;
} TextFiles;

/* Reads those of the files that the folder `model` has, as plain UTF-8; having none is no error. A
 * tokenizer.model or a tiktoken.model is read as it is, and only without the files that outrank it. Where
 * `model` is a GGUF file, or a folder with one, that file's keys make those that are missing. On failure
 * `out` is empty. */
bool text_files_read(const char *model, TextFiles *out, Error *err);

/* Adds a copy of a file that came from elsewhere. Refuses a name that text_files_read never gives, a name
 * that is there already, and a file past the limit. */
bool text_files_add(TextFiles *files, const char *name, const char *data, size_t size, Error *err);

/* The content of `name`, or NULL. */
const Bytes *text_files_find(const TextFiles *files, const char *name);

/* Whether they hold a tokenizer.json, or a vocab.json or its merges.txt. Those outrank a *.model. */
bool text_files_have_json(const TextFiles *files);

/* Leaves `files` empty. */
void text_files_free(TextFiles *files);
