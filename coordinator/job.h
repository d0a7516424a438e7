/* One request inside the coordinator: its checks, and turning its tokens into its answer. A job knows neither
 * the protocol that brought it nor how replicas are chosen. */
#pragma once

#include "coordinator/model.h"
#include "coordinator/pieces.h"
#include "coordinator/stops.h"
#include "coordinator/wishes.h"
#include "text/tokenizer/stream.h"

#include <sys/queue.h>

/* Where a job's events go. `deliver` may change the event and must not call the router. After the last
 * event, a Done or a Failure, the job is gone. */
typedef struct {
    void (*deliver)(void *context, Wire__Event *event);
    void *context;
    uint64_t client; /* the same for all the jobs that are to share one part of the cluster's time */
} JobSink;

typedef enum { STANDING_ASIDE, STANDING_WAITING, STANDING_RUNNING } JobStanding;

typedef struct JobList JobList;
typedef struct Pool Pool;
typedef struct Replica Replica;
typedef struct ServedModel ServedModel;
typedef struct Share Share;

/* What the answers to one query share, so that one version of one model gives them all. */
typedef struct {
    int references;
    bool is_committed; /* their client has had something that depends on the version */
    char model[];      /* the name that they asked for, or empty */
} JobKin;

typedef struct Job {
    uint64_t id;
    JobSink sink;
    Wire__Options options; /* with a seed */
    Wire__Options asked;   /* the same, before a model had its say */
    JobKin *kin;
    Bytes text;        /* the prompt, until the job is committed; NULL where it came as ids */
    bool is_chat;      /* `text` is the JSON of a conversation */
    uint32_t left_out; /* as in its Submit */
    TokenIds prompt;   /* `ids` goes on with the `generated` tokens, for a replay */
    size_t capacity;   /* of those ids, once there is output */
    Stops *stops;
    JobWishes *wishes;  /* or NULL */
    Turn *turn;         /* from the encoder; NULL where the answer is not sorted */
    PieceMaker *pieces; /* with a turn, once the job is prepared */
    TextStream *stream;
    TextModel *model; /* retained from when the job joins a pool */
    size_t truncate; /* the most tokens of the prompt to keep; 0 keeps all. The submitter may set this and the
                        next */
    bool keep_stop;  /* the text ends after a stop string or token */
    bool keep_special;
    bool lacks_model;    /* it is failing because no model has the name that it asked for */
    bool overflows;      /* it is failing because its prompt and max_tokens fit no replica's limits */
    bool has_bad_wishes; /* it is failing because of its tools or its constraint */
    int generated;
    int scored; /* the position of the last prompt token whose score was delivered */
    int cached_tokens;

    /* These three belong to coordinator/shares.h. */
    JobStanding standing;
    Share *share;
    TAILQ_ENTRY(Job) share_link;

    size_t bytes;    /* about what it holds */
    double deadline; /* INFINITY if there is none */
    uint32_t timeout_ms;
    int hopeless_beats;         /* spent with no replica that might serve it */
    double arrived, last_token; /* on clock_seconds */
    int first_context; /* of its first replica, which settles what "the rest of the context" is; or 0 */
    int deaths;        /* of replicas that held it, since its last token */
    ServedModel *served;
    Pool *pool;       /* NULL while it is fresh */
    Replica *replica; /* that runs it, or NULL */
    JobList *list;
    TAILQ_ENTRY(Job) link;
} Job;

struct JobList {
    TAILQ_HEAD(JobQueue, Job) jobs;
    int count;
};

void job_list_init(JobList *list);

/* NULL if it is empty. */
Job *job_list_last(const JobList *list);

/* Takes the job off its list, if any, and puts it last on `list`, which may be NULL. */
void job_move(Job *job, JobList *list);

/* Puts it first. */
void job_move_to_front(Job *job, JobList *list);

/* Copies the request, checks all that needs no model, and fixes a missing seed. `sibling` is NULL, or a job
 * with the same stops and wishes, which the two then share. */
Job *job_create(uint64_t id, const Wire__Submit *submit, const Job *sibling, JobSink sink, Error *err);
void job_free(Job *job);

/* Ties the job and its siblings to their version. Call it before their client gets anything from that. */
void job_commit(Job *job);

/* Undoes all that a model has done to a job that is not committed. */
void job_reset(Job *job);

/* Drops the oldest tokens of a prompt past `truncate`, but not those that the model puts before every text.
 */
bool job_truncate(Job *job, Error *err);

/* Once the prompt is ids: checks them and the stops. `tokenizer` must outlive the job. */
bool job_prepare(Job *job, const Tokenizer *tokenizer, int vocabulary, Error *err);

/* Whether a prepared job is within a replica's limits. `err` may be NULL. */
bool job_fits(const Job *job, const Wire__Limits *limits, Error *err);

/* What `bytes` should be by now. */
size_t job_count_bytes(const Job *job);

/* The name of something in it that only a replica which steers would honour, or NULL. */
const char *job_find_steering(const Job *job);

uint64_t job_cache_space(const Job *job);

/* The prompt and the output so far. */
size_t job_token_count(const Job *job);

/* The options with which a replica that the job fits takes it up where it stands. */
Wire__Options job_options_for(const Job *job, const Wire__Limits *limits);

/* All of its Assign but the options. The result points into the job. */
Wire__Assign job_assignment(const Job *job);

/* Whether a replica's token is the one that is due. A replay may score the prompt again. */
bool job_expects(const Job *job, const Wire__Event *event);

/* Delivers a replica's token with its text. `*stopped` tells whether a stop string or token ends the answer
 * there. */
bool job_deliver_token(Job *job, const Wire__Event *event, bool *stopped, Error *err);

/* Each delivers the last event. */
void job_deliver_done(Job *job, Wire__Finish finish);
void job_deliver_failure(const JobSink *sink, const Error *cause);

/* Call this once before job_random, which cannot fail where this has worked. */
bool job_check_random(Error *err);

/* Unpredictable, and of 53 bits, so that it survives as a JSON number. */
uint64_t job_random(void);
