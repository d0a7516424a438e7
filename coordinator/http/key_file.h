/* Keeps the keys of --api-key-file up to date. A thread of its own reads the file, so a slow disk holds up no
 * request. A file that is broken or gone changes nothing, and gets a warning. */
#pragma once

#include "coordinator/http/key_list.h"

typedef struct KeyFile KeyFile;

/* Fails unless the file is good now. `path` must outlive it. */
KeyFile *key_file_open(const char *path, bool quiet, Error *err);

/* Takes NULL. */
void key_file_close(KeyFile *file);

/* As key_list_find, among the keys in force. */
bool key_file_find(KeyFile *file, const char *guess, KeyName *out);
