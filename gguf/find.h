/* Which GGUF files a model's path stands for. */
#pragma once

#include "common/file.h"

/* Gives the model's GGUF file, which is the first if it is split. `model` is that file, or a folder that
 * holds one model's GGUF files and no weights of another format. For any other path, `out` is empty. A folder
 * of several models is an input error, and so is a later part of a split set. */
bool gguf_find(const char *model, Path *out, Error *err);

/* The number of parts that a name such as NAME-00001-of-00003.gguf claims, or 0 for a name of another form.
 */
int gguf_named_parts(const char *path);

/* The path of a part, counted from 0, given that of any part of the same set. */
Path gguf_part_path(const char *path, int part);
