/* What a GGUF file leaves unsaid about its tokenizer. The file only names it, and this has the rest as the
 * model's own tokenizer.json does. */
#pragma once

#include "gguf/header.h"

#define GGUF_TOKENIZER "tokenizer.ggml."

typedef enum {
    STYLE_BYTES,      /* each byte is spelled as a character, and the file has the merges */
    STYLE_CHARACTERS, /* characters with fallback bytes, and the file has the merges */
    STYLE_SCORES,     /* the same, but the merges follow from SentencePiece's scores */
} StyleKind;

/* The white space that an added token swallows. */
typedef enum {
    SWALLOW_NONE,
    SWALLOW_AFTER, /* but not after the marks for a text's start and end, or the unknown token */
    SWALLOW_AROUND,
} Swallow;

typedef struct {
    const char *name;         /* the value of `pre`, or of `model` where that is not "gpt2" */
    const char *architecture; /* if set, the row is only for architectures whose name starts so */
    StyleKind kind;
    Swallow swallow;
    const char *splits[6]; /* patterns that cut the text in turn; the list ends with NULL */
    /* The converter takes every token that looks like <|this|> for a control token. Those that start with one
     * of these are text in the model's own files. The list ends with NULL. */
    const char *visible[7];
    bool gpt2_split; /* GPT-2's pattern comes last */
    bool nfc, ignore_merges;
    bool adds_bos;    /* unless the file says otherwise */
    bool all_special; /* the user-defined tokens are special in the model's own files */
} GgufStyle;

/* `*out` is NULL where the file has no tokenizer. One that we do not know is refused by name. */
bool gguf_style_find(const GgufFile *file, const GgufStyle **out, Error *err);
