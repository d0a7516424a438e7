/* The settings of TGI, SageMaker and DJL, and what each means here. docs/migrating.md lists them. */
#pragma once

#include "common/settings/settings.h"

typedef enum {
    FROM_TGI,       /* the variable NUM_SHARD, and the flag --num-shard */
    FROM_TGI_FLAG,  /* only the flag: the variable has another meaning, or is read elsewhere */
    FROM_SAGEMAKER, /* a variable */
    FROM_DJL,       /* the key option.dtype, and the variable OPTION_DTYPE */
} AliasSource;

/* What an alias sets: a SettingId or one of these. */
enum {
    TARGET_HOST = SETTING_COUNT, /* the two halves of --http */
    TARGET_PORT,
    TARGET_WARNING, /* nothing, and the answers are the same without it */
    TARGET_ERROR,   /* nothing, and the answers would not be those asked for */
};

/* A list of these ends with a NULL `given`. */
typedef struct {
    const char *given;   /* in any case. A last * stands for anything */
    const char *meant;   /* NULL where it asks for what happens anyway */
    const char *warning; /* or NULL */
} AliasValue;

typedef struct {
    const char *name;
    AliasSource source;
    int target;
    const AliasValue *values; /* or NULL */
    const char *advice; /* why a value that is not listed cannot be used. If NULL, it is used as it is */
    bool is_switch;     /* as a flag, it takes no value */
} Alias;

enum { MAX_ALIASES = 128 };

/* Ends with a NULL name. Of two that set one thing, the earlier wins. */
extern const Alias ALIASES[];

/* As users write it there; empty if it has no such form. */
AliasName alias_name(const Alias *alias, SettingOrigin origin);

/* By the `length` bytes of a name, or NULL. In flags and keys, case and - or _ do not matter. */
const Alias *alias_find(const char *name, size_t length, SettingOrigin origin);

/* The row that lists `text`, or NULL. */
const AliasValue *alias_find_value(const Alias *alias, const char *text);
