#include "coordinator/encoder.h"

#include "common/id_map.h"
#include "common/log.h"
#include "coordinator/lanes.h"

#include <stdlib.h>

typedef struct {
    Task task;
    Encoded result; /* its entry in the map, since that begins with the id */
    TextModel *model;
    Bytes text;
    PromptKind kind;
} Encoding;

struct Encoder {
    IdMap results; /* of the encodings that are not cancelled */
    WorkLanes *lanes;
};

static void discard(Task *task) {
    Encoding *encoding = (Encoding *)task;
    model_release(encoding->model);
    free(encoding->text.data);
    free(encoding->result.tokens.ids);
    free(encoding);
}

static void encode(Task *task) {
    Encoding *encoding = (Encoding *)task;
    const TextModel *model = encoding->model;
    Error err;
    Span text = {encoding->text.data, encoding->text.size};
    TokenIds *tokens = &encoding->result.tokens;
    if (!(encoding->kind == PROMPT_MESSAGES
              ? chat_encode(model->chat, text, tokens, &err)
              : tokenizer_encode(model->tokenizer, text.data, text.size, ENCODE_PROMPT, tokens, &err)))
        encoding->result.error = err;
    for (const char *warning; (warning = chat_take_warning(model->chat));)
        log_line("warning: %s. This is said only once", warning);
}

Encoder *encoder_create(Error *err) {
    Encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder) {
        error_no_memory(err);
        return NULL;
    }
    encoder->lanes = lanes_create(err);
    if (encoder->lanes)
        return encoder;
    free(encoder);
    return NULL;
}

void encoder_free(Encoder *encoder) {
    if (!encoder)
        return;
    for (const Encoded *result; (result = id_map_any(&encoder->results));)
        encoder_cancel(encoder, result->id);
    lanes_free(encoder->lanes);
    free(encoder);
}

int encoder_descriptor(const Encoder *encoder) {
    return lanes_descriptor(encoder->lanes);
}

bool encoder_add(Encoder *encoder, uint64_t id, TextModel *model, Bytes *text, PromptKind kind, Error *err) {
    Encoding *encoding = malloc(sizeof *encoding);
    if (!encoding)
        return error_no_memory(err);
    *encoding =
        (Encoding){.task = {.run = encode, .discard = discard}, .result.id = id, .text = *text, .kind = kind};
    if (!id_map_add(&encoder->results, &encoding->result, err)) {
        free(encoding);
        return false;
    }
    encoding->model = model_retain(model);
    lanes_add(encoder->lanes, &encoding->task, text->size);
    *text = (Bytes){0};
    return true;
}

void encoder_cancel(Encoder *encoder, uint64_t id) {
    char *result = id_map_find(&encoder->results, id);
    if (!result)
        return;
    id_map_remove(&encoder->results, id);
    lanes_cancel(encoder->lanes, (Task *)(result - offsetof(Encoding, result)));
}

bool encoder_take(Encoder *encoder, Encoded *out) {
    Encoding *encoding = (Encoding *)lanes_take(encoder->lanes);
    if (!encoding)
        return false;
    id_map_remove(&encoder->results, encoding->result.id);
    *out = encoding->result;
    encoding->result.tokens = (TokenIds){0};
    discard(&encoding->task);
    return true;
}
