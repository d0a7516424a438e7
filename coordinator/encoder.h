/* Renders and tokenizes prompts, settles their turns and checks their grammars, on lanes of its own. */
#pragma once

#include "coordinator/model.h"
#include "coordinator/wishes.h"

typedef struct Encoder Encoder;

typedef enum { PROMPT_TEXT, PROMPT_MESSAGES, PROMPT_IDS } PromptKind;

typedef struct {
    uint64_t id;
    TokenIds tokens;     /* the caller's to free; none for PROMPT_IDS */
    Turn *turn;          /* the same, and before its model. NULL where the answer need not be sorted */
    Error error;         /* its kind is ERROR_NONE on success */
    bool has_bad_wishes; /* the error lies in the tools or the constraint, and not in the prompt */
} Encoded;

Encoder *encoder_create(Error *err);

/* Waits for the texts that are being encoded, and drops the rest. Accepts NULL. */
void encoder_free(Encoder *encoder);

/* Becomes readable when encoder_take has something. */
int encoder_descriptor(const Encoder *encoder);

/* Copies `text`. `wishes` may be NULL. */
bool encoder_add(Encoder *encoder, uint64_t id, TextModel *model, Span text, PromptKind kind,
                 JobWishes *wishes, Error *err);

/* encoder_take will not give `id`. Ignores an id that it does not hold. */
void encoder_cancel(Encoder *encoder, uint64_t id);

/* Call this until it is false. */
bool encoder_take(Encoder *encoder, Encoded *out);
