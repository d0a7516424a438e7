/* One request of a batch, in either format, from its line to its result. */
#pragma once

#include "cli/answer.h"
#include "cli/batch/openai.h"
#include "cli/batch/stamp.h"
#include "cli/session.h"

/* Starts as {0}, and must not move. */
typedef struct {
    size_t index;         /* among the input's requests */
    size_t place;         /* in the ring of its batch */
    PrintedAnswer answer; /* in OpenAI's format, only its line, its end and its failure */
    OpenaiLine openai;    /* {0} in our own format */
    OpenaiReply reply;
    double give_up;    /* its --timeout ends then, however often it is refused; on clock_seconds */
    int idle_refusals; /* by a server that had nothing else to do */
    bool is_refused;   /* so it is to be sent again */
} BatchItem;

/* Takes an event of its own. */
void item_take_event(BatchItem *item, const LlmEvent *event);

/* Drops all that came of sending it, so that it can be sent again. */
void item_reset(BatchItem *item);

static inline bool item_has_failed(const BatchItem *item) {
    return item->answer.failure.kind != ERROR_NONE;
}

/* The JSON of one that has ended, with a newline. In our own format it has a stamp only if `is_saved`. The
 * caller frees `out->data`, on failure too. */
bool item_describe(BatchItem *item, ResultStamp stamp, bool is_saved, Bytes *out, Error *err);

void item_free(BatchItem *item);
