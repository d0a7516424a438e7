#include "coordinator/encoder.h"

#include "common/id_map.h"
#include "common/log.h"
#include "coordinator/lanes.h"
#include "coordinator/vetting.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Task task;
    Encoded result; /* its entry in the map, since that begins with the id */
    TextModel *model;
    Span text; /* in `copy` */
    PromptKind kind;
    JobWishes *wishes;
    Vetting *vetting;
    char copy[];
} Encoding;

struct Encoder {
    IdMap results; /* of the encodings that are not cancelled */
    WorkLanes *lanes;
    Vetting vetting;
};

static void discard(Task *task) {
    Encoding *encoding = (Encoding *)task;
    turn_free(encoding->result.turn);
    model_release(encoding->model);
    wishes_release(encoding->wishes);
    free(encoding->result.tokens.ids);
    free(encoding);
}

static bool needs_turn(const Dialect *dialect, const TurnWishes *wishes) {
    return wishes->mode != CALLS_OFF || wishes->constraint.size > 0 ||
           dialect_thoughts(dialect) != THOUGHTS_NONE;
}

static bool encode_messages(Encoding *encoding, Span text, Error *err) {
    const Dialect *dialect = encoding->model->dialect;
    Encoded *result = &encoding->result;
    TurnWishes wishes = encoding->wishes ? wishes_for_turn(encoding->wishes, dialect, text)
                                         : (TurnWishes){.conversation = text};
    if (!dialect_encode(dialect, &wishes, &result->tokens, err))
        return false;
    if (!encoding->wishes || !needs_turn(dialect, &wishes))
        return true;
    result->turn = turn_create(dialect, &wishes, result->tokens, err);
    result->has_bad_wishes = !result->turn;
    return result->turn != NULL;
}

static bool encode_prompt(Encoding *encoding, Error *err) {
    Span text = encoding->text;
    if (encoding->kind == PROMPT_MESSAGES)
        return encode_messages(encoding, text, err);
    return encoding->kind == PROMPT_IDS || tokenizer_encode(encoding->model->tokenizer, text.data, text.size,
                                                            ENCODE_PROMPT, &encoding->result.tokens, err);
}

static bool check_grammar(Encoding *encoding, Error *err) {
    Encoded *result = &encoding->result;
    result->has_bad_wishes =
        !vetting_check(encoding->vetting, wishes_grammar(encoding->wishes, result->turn), err);
    return !result->has_bad_wishes;
}

static void encode(Task *task) {
    Encoding *encoding = (Encoding *)task;
    Error err;
    if (!encode_prompt(encoding, &err) || !check_grammar(encoding, &err))
        encoding->result.error = err;
    for (const char *warning; (warning = chat_take_warning(encoding->model->chat));)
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

bool encoder_add(Encoder *encoder, uint64_t id, TextModel *model, Span text, PromptKind kind,
                 JobWishes *wishes, Error *err) {
    Encoding *encoding = malloc(sizeof *encoding + text.size + 1);
    if (!encoding)
        return error_no_memory(err);
    *encoding = (Encoding){.task = {.run = encode, .discard = discard},
                           .result.id = id,
                           .text = {encoding->copy, text.size},
                           .kind = kind,
                           .vetting = &encoder->vetting};
    if (!id_map_add(&encoder->results, &encoding->result, err)) {
        free(encoding);
        return false;
    }
    if (text.size > 0)
        memcpy(encoding->copy, text.data, text.size);
    encoding->copy[text.size] = '\0';
    encoding->model = model_retain(model);
    encoding->wishes = wishes_retain(wishes);
    lanes_add(encoder->lanes, &encoding->task, text.size + wishes_grammar(wishes, NULL).size);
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
    encoding->result.turn = NULL;
    discard(&encoding->task);
    return true;
}
