/* Runs a query as jobs of the router, and turns their events into the text of a reply. It knows nothing of
 * connections. */
#pragma once

#include "coordinator/access_log.h"
#include "coordinator/http/items.h"
#include "coordinator/http/query.h"
#include "coordinator/router.h"
#include "text/calls/parser.h"

typedef struct Answer Answer;

/* One of the n answers to one of the prompts. */
typedef struct {
    Answer *answer;
    Job *job; /* NULL after its last event */
    int index;
    bool has_begun;
    int prompt_tokens, cached_tokens; /* from `begin` on; the latter is 0 until the first event */
    int generated;
    Wire__Done done; /* from the format's `done` on. It also sums up the calls and the thoughts */
    Writer stop;     /* likewise: the stop string that ended it, as a JSON string; or empty */

    /* The format's own: what is not yet in the reply */
    Writer text, lists[4], held;
    size_t characters; /* in its text so far */
    Span unplaced;     /* the end of an echoed prompt, whose tokens are still to come */
    int32_t last_id;
    int calls; /* that it has begun */
} AnswerChoice;

/* How one API words an answer. Each function may add to the answer's `out`; NULL does nothing. */
typedef struct {
    void (*begin)(AnswerChoice *choice); /* before its first event; the job's prompt is ids by now */
    void (*prompt_token)(AnswerChoice *choice, const Wire__Token *token);
    /* All of the answer, in order. An event's pieces come before its `token` or `done`, whose `text` only
     * repeats those of kind PIECE_TEXT. */
    void (*piece)(AnswerChoice *choice, const AnswerPiece *piece);
    void (*token)(AnswerChoice *choice, const Wire__Token *token, Span text);
    void (*done)(AnswerChoice *choice, Span text);
    void (*pause)(Answer *answer); /* no more events are at hand */
    void (*end)(Answer *answer);   /* every choice is done */

    /* For streams. With NULL, the first is a comment line, and the second an event with the API's error. */
    void (*keep_alive)(Answer *answer); /* after `begin`; it must add to `out` */
    void (*fail)(Answer *answer);       /* the choices are gone by now */
} AnswerFormat;

extern const AnswerFormat OPENAI_CHAT_FORMAT, OPENAI_COMPLETION_FORMAT, RESPONSES_FORMAT, ANTHROPIC_FORMAT,
    TGI_FORMAT;

/* Told, from inside the router, that answer_settle has work. It must not call the router. */
typedef struct {
    void (*changed)(void *context);
    void *context;
} AnswerWatcher;

typedef enum { ANSWER_IDLE, ANSWER_RUNNING, ANSWER_COMPLETE, ANSWER_FAILED } AnswerState;

/* Starts as {0}, and must not move once it runs. */
struct Answer {
    AnswerState state;
    Writer out;      /* the reply so far, or a stream's events; the caller may take from it */
    Problem problem; /* with ANSWER_FAILED */

    Query query;
    uint64_t sender; /* a digest of what tells its client from others; the caller sets it before the start */
    AccessTally tally;
    Router *router;
    AnswerWatcher watcher;
    AnswerChoice *choices;
    int choice_count, running;
    TextModel *model;  /* from the first event on */
    Writer model_name; /* the same, as a JSON string */
    QueryNotes notes;  /* the query's, which outlast it */
    Writer head;       /* the format's own, as is the next */
    AnswerItems items;
};

/* Submits the jobs of `answer->query`. The state becomes ANSWER_RUNNING or ANSWER_FAILED. */
void answer_start(Answer *answer, Router *router, AnswerWatcher watcher);

/* Brings `out` and the state up to date with the events so far. Not from inside the router. */
void answer_settle(Answer *answer);

/* Whether a running answer is past all that would refuse it: its jobs have been checked, and a replica is
 * there or on its way. One that waits for a promised replica counts as checked, since that may take long. */
bool answer_is_accepted(const Answer *answer);

/* Adds to a running stream something that changes nothing, and that its clients take as a sign of life. It
 * must be accepted, or have had an event. */
void answer_keep_alive(Answer *answer);

/* Adds the last event of a stream that has failed. */
void answer_write_failure(Answer *answer);

/* Cancels the jobs, and makes it ANSWER_FAILED, for the cause that the caller has put in `problem`. */
void answer_abort(Answer *answer);

/* About the memory that it holds. */
size_t answer_bytes(const Answer *answer);

/* Cancels the jobs, and frees all, the query too. */
void answer_close(Answer *answer);

/* ---- For the formats ---- */

const QueryPrompt *answer_prompt(const AnswerChoice *choice);

/* What a token stands for; not always whole UTF-8. */
Span answer_token_bytes(const Answer *answer, int32_t id);
