/* Takes a job from its arrival to the queue of its model's current version. */
#include "coordinator/choice.h"
#include "coordinator/router.h"
#include "coordinator/router_jobs.h"

#include <math.h>

/* ---- Arriving ---- */

static void count_refused(Router *router, ServedModel *served, int count) {
    router->metrics.requests[OUTCOME_REFUSED] += (uint64_t)count;
    if (served)
        served->metrics.requests[OUTCOME_REFUSED] += (uint64_t)count;
}

ServedModel *router_resolve(Router *router, const char *name, int count, Error *err) {
    ServedModel *served = catalog_resolve(&router->fleet->catalog, name, err);
    if (!served)
        count_refused(router, NULL, count);
    return served;
}

/* New jobs go to replicas in batches, so those that will find a free place do not count as waiting. */
bool router_has_room(Router *router, ServedModel *served, int count, Error *err) {
    int64_t excess = (int64_t)served_waiting(served) + count - router->max_queue;
    if (router->draining)
        error_set(err, ERROR_RUNTIME, "the coordinator is shutting down and takes no new request");
    else if (router->max_jobs && served->job_count + count > router->max_jobs)
        error_set(err, ERROR_RUNTIME,
                  WIRE_QUEUE_IS_FULL "at most %d requests may run or wait (--max-concurrent-requests); try "
                                     "again when some have ended",
                  router->max_jobs);
    else if (excess > 0 && excess > choice_free_places(served->current))
        error_set(err, ERROR_RUNTIME,
                  WIRE_QUEUE_IS_FULL
                  "at most %d requests may wait (--max-queue); try again when some have ended",
                  router->max_queue);
    else
        return true;
    count_refused(router, served, count);
    return false;
}

static bool check_bytes(const ServedModel *served, size_t more, Error *err) {
    if (served->bytes + more > ROUTER_MAX_BYTES)
        return error_runtime(
            err, WIRE_QUEUE_IS_FULL "it holds %zu MiB of prompts at most; try again when some have ended",
            ROUTER_MAX_BYTES / MIB);
    return true;
}

Job *router_submit(Router *router, const Wire__Submit *submit, const Job *sibling, JobSink sink, Error *err) {
    ServedModel *served = router_resolve(router, submit->model, 1, err);
    if (!served || !router_has_room(router, served, 1, err))
        return NULL;
    Job *job = job_create(++router->last_id, submit, sibling, sink, err);
    if (!job || !check_bytes(served, job->bytes, err) || !id_map_add(&router->jobs, job, err)) {
        count_refused(router, served, 1);
        job_free(job);
        return NULL;
    }
    router->job_count++;
    router->next_deadline = fmin(router->next_deadline, job->deadline);
    jobs_enter(job, served);
    return job;
}

/* ---- Joining a pool ---- */

static bool admit(const Router *router, Job *job, int context, Error *err) {
    int room = context - (int)MIN(job->prompt.count, (size_t)context);
    if (router->uses_defaults)
        defaults_apply(&job->model->defaults, job->left_out, room, &job->options);
    if (job->wishes && job->wishes->caps_max_tokens && job->options.max_tokens > room)
        job->options.max_tokens = -1;
    job->overflows = !pool_admits(job->pool, job, err);
    return !job->overflows && pool_check_age(job->pool, job, err);
}

/* For a job whose prompt is ids by now. */
static void enqueue(Router *router, Job *job) {
    Error err;
    Pool *pool = job->pool;
    Wire__Limits limits = pool_limits(pool);
    if (!job_truncate(job, &err) || !admit(router, job, limits.max_context, &err) ||
        !job_prepare(job, job->model->tokenizer, limits.vocabulary, &err)) {
        jobs_fail(router, job, &err);
        return;
    }
    job_move(job, &pool->waiting);
    shares_set(&pool->shares, job, STANDING_WAITING);
}

static void start(Router *router, Job *job, Pool *pool) {
    Error err;
    job->pool = pool;
    job->model = model_retain(pool->model);
    pool->job_count++;
    PromptKind kind = job->is_chat ? PROMPT_MESSAGES : job->text.data ? PROMPT_TEXT : PROMPT_IDS;
    bool needs_encoder = kind != PROMPT_IDS || wishes_grammar(job->wishes, NULL).size > 0;
    Span text = {job->text.data, job->text.size};
    if (!shares_join(&pool->shares, job, &err) ||
        (needs_encoder && !encoder_add(router->encoder, job->id, job->model, text, kind, job->wishes, &err)))
        jobs_fail(router, job, &err);
    else if (needs_encoder)
        job_move(job, &pool->encoding);
    else
        enqueue(router, job);
}

/* For a job whose model is no longer listed, and never took it. It may have come before any name was known.
 */
static void redirect(Router *router, Job *job) {
    Error err;
    ServedModel *served = catalog_resolve(&router->fleet->catalog, job->kin->model, &err);
    if (served) {
        jobs_exit(job);
        jobs_enter(job, served);
    } else {
        job->lacks_model = true;
        jobs_fail(router, job, &err);
    }
}

static void collect_encoded(Router *router) {
    Encoded encoded;
    while (encoder_take(router->encoder, &encoded)) {
        Job *job = id_map_find(&router->jobs, encoded.id);
        if (!job->prompt.ids)
            job->prompt = encoded.tokens;
        job->turn = encoded.turn;
        job->has_bad_wishes = encoded.has_bad_wishes;
        jobs_recount(job);
        if (encoded.error.kind == ERROR_NONE && (!job->turn || check_bytes(job->served, 0, &encoded.error)))
            enqueue(router, job);
        else
            jobs_fail(router, job, &encoded.error);
    }
}

/* The answers to one query are fresh together, so one pass gives them all the same version. */
void intake_advance(Router *router) {
    collect_encoded(router);
    const Catalog *catalog = &router->fleet->catalog;
    ServedModel *served;
    TAILQ_FOREACH(served, &catalog->models, link) {
        if (served->is_listed || pool_takes_jobs(served->current))
            continue;
        FOR_EACH_JOB(&served->fresh) {
            redirect(router, job);
        }
    }
    TAILQ_FOREACH(served, &catalog->models, link) {
        if (!pool_takes_jobs(served->current))
            continue;
        FOR_EACH_JOB(&served->fresh) {
            start(router, job, served->current);
        }
    }
}
