/* Named API keys, as --api-key-file gives them: a line of `NAME KEY` for each, and comments after `#`. No
 * message here repeats any of the text. */
#pragma once

#include "common/error.h"

typedef struct {
    char text[64];
} KeyName;

typedef struct NamedKey NamedKey;

typedef struct {
    NamedKey *keys;
    size_t count;
    char *text; /* in which the keys lie */
} KeyList;

/* `text` is UTF-8 with a NUL after it, and `path` is for messages. A list is never empty. `in_force` is the
 * list that this one would replace, or NULL; it shows up a file that was cut off in the middle of a key. */
bool key_list_parse(Bytes text, const char *path, const KeyList *in_force, KeyList *out, Error *err);

void key_list_free(KeyList *list);

/* Its time tells nothing of how near the guess is to any key. */
bool key_list_find(const KeyList *list, const char *guess, KeyName *out);
