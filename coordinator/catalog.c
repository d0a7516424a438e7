#include "coordinator/catalog.h"

#include "text/quote.h"
#include "text/unicode.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- One model ---- */

const Pool *served_pool(const ServedModel *served) {
    if (served->previous && !pool_takes_jobs(served->current))
        return served->previous;
    return pool_is_known(served->current) ? served->current : NULL;
}

const char *served_id(const ServedModel *served) {
    const Pool *pool = served_pool(served);
    return pool ? pool_id(pool) : served->name;
}

int served_waiting(const ServedModel *served) {
    int count = served->fresh.count;
    const Pool *pool;
    TAILQ_FOREACH(pool, &served->pools, link) {
        count += pool->encoding.count + pool->waiting.count + pool->suspects.count;
    }
    return count;
}

static Pool *find_or_add_pool(const Catalog *catalog, ServedModel *served, const char *version, Error *err) {
    Pool *pool;
    TAILQ_FOREACH(pool, &served->pools, link) {
        if (strcmp(pool->version, version) == 0)
            return pool;
    }
    pool = pool_create(served, version, err);
    if (pool) {
        pool->is_directed = catalog->is_directed;
        TAILQ_INSERT_TAIL(&served->pools, pool, link);
    }
    return pool;
}

static void set_listed(ServedModel *served, bool is_listed) {
    served->is_listed = served->current->is_current = is_listed;
}

static void set_current(ServedModel *served, Pool *pool) {
    if (pool == served->current)
        return;
    if (pool_takes_jobs(served->current))
        served->previous = served->current;
    if (served->previous == pool)
        served->previous = NULL;
    served->current->is_current = false;
    served->current = pool;
}

/* ---- Adding and removing ---- */

static ServedModel *find_model(const Catalog *catalog, const char *name) {
    ServedModel *served;
    TAILQ_FOREACH(served, &catalog->models, link) {
        if (strcmp(served->name, name) == 0)
            break;
    }
    return served;
}

static ServedModel *add_model(Catalog *catalog, const char *name, Error *err) {
    if (catalog->count == CATALOG_MAX_MODELS) {
        error_set(err, ERROR_INPUT, "the coordinator has its limit of %d models; unload one",
                  CATALOG_MAX_MODELS);
        return NULL;
    }
    ServedModel *served = calloc(1, sizeof *served);
    if (!served) {
        error_no_memory(err);
        return NULL;
    }
    snprintf(served->name, sizeof served->name, "%s", name);
    TAILQ_INIT(&served->pools);
    job_list_init(&served->fresh);
    served->current = find_or_add_pool(catalog, served, "", err);
    if (!served->current) {
        free(served);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&catalog->models, served, link);
    catalog->count++;
    return served;
}

static void remove_model(Catalog *catalog, ServedModel *served) {
    for (Pool *pool = TAILQ_FIRST(&served->pools), *next; pool; pool = next) {
        next = TAILQ_NEXT(pool, link);
        pool_free(pool);
    }
    TAILQ_REMOVE(&catalog->models, served, link);
    catalog->count--;
    free(served);
}

static void put_first(Catalog *catalog, ServedModel *served) {
    TAILQ_REMOVE(&catalog->models, served, link);
    TAILQ_INSERT_HEAD(&catalog->models, served, link);
}

bool catalog_open(Catalog *catalog, Error *err) {
    *catalog = (Catalog){0};
    TAILQ_INIT(&catalog->models);
    ServedModel *first = add_model(catalog, "", err);
    if (first)
        set_listed(first, true);
    return first != NULL;
}

void catalog_close(Catalog *catalog) {
    for (ServedModel *served = TAILQ_FIRST(&catalog->models), *next; served; served = next) {
        next = TAILQ_NEXT(served, link);
        remove_model(catalog, served);
    }
}

/* Names go into logs, terminals and metrics. */
static bool check_text(const char *what, const char *text, size_t capacity, Error *err) {
    if (strlen(text) >= capacity)
        return error_input(err, "a %s may have %zu bytes at most", what, capacity - 1);
    Span span = span_of(text);
    for (size_t at = 0; at < span.size;) {
        Utf8Char character = utf8_at(span, at);
        bool is_control = character.code < 0x20 || (character.code >= 0x7f && character.code < 0xa0);
        if (is_control) /* or invalid */
            return error_input(err, "the %s %s must be UTF-8 with no control character", what,
                               span_quote(span).text);
        at += character.size;
    }
    return true;
}

Pool *catalog_pool(Catalog *catalog, const char *name, const char *version, Error *err) {
    if (!check_text("served name", name, MODEL_NAME_BYTES, err) ||
        !check_text("model version", version, MODEL_VERSION_BYTES, err))
        return NULL;
    ServedModel *served = find_model(catalog, name);
    if (!served)
        served = add_model(catalog, name, err);
    return served ? find_or_add_pool(catalog, served, version, err) : NULL;
}

void catalog_welcome(Catalog *catalog, ServedModel *served, bool is_alone) {
    served->last_loss = (Error){0};
    if (catalog->is_directed || served->is_listed)
        return;
    if (is_alone) {
        set_listed(TAILQ_FIRST(&catalog->models), false);
        put_first(catalog, served);
    }
    set_listed(served, true);
}

bool catalog_direct(Catalog *catalog, const Wire__Directive *directive, Error *err) {
    if (directive->n_models > CATALOG_MAX_MODELS)
        return error_input(err, "a coordinator serves %d models at most; unload one", CATALOG_MAX_MODELS);
    Pool *wanted[CATALOG_MAX_MODELS];
    for (size_t i = 0; i < directive->n_models; i++) {
        wanted[i] = catalog_pool(catalog, directive->models[i]->name, directive->models[i]->version, err);
        if (!wanted[i])
            return false;
        for (size_t other = 0; other < i; other++)
            if (wanted[other]->served == wanted[i]->served)
                return error_input(err, "two models have the name \"%s\"", wanted[i]->served->name);
    }
    catalog->is_directed = true;
    ServedModel *served;
    TAILQ_FOREACH(served, &catalog->models, link) {
        set_listed(served, false);
        served->waits = false;
        Pool *pool;
        TAILQ_FOREACH(pool, &served->pools, link) {
            pool->is_directed = true;
        }
    }
    for (size_t i = directive->n_models; i-- > 0;) {
        served = wanted[i]->served;
        set_current(served, wanted[i]);
        set_listed(served, true);
        served->waits = directive->models[i]->waits;
        put_first(catalog, served);
    }
    return true;
}

/* Returns whether the model has a replica. */
static bool prune_pools(ServedModel *served) {
    if (pool_takes_jobs(served->current))
        served->previous = NULL;
    bool has_replica = false;
    for (Pool *pool = TAILQ_FIRST(&served->pools), *next; pool; pool = next) {
        next = TAILQ_NEXT(pool, link);
        if (!TAILQ_EMPTY(&pool->replicas)) {
            has_replica = true;
        } else if (pool->job_count == 0 && pool != served->current && pool != served->previous) {
            TAILQ_REMOVE(&served->pools, pool, link);
            pool_free(pool);
        }
    }
    return has_replica;
}

void catalog_beat(Catalog *catalog, float patience) {
    const ServedModel *first = TAILQ_FIRST(&catalog->models);
    for (ServedModel *served = TAILQ_FIRST(&catalog->models), *next; served; served = next) {
        next = TAILQ_NEXT(served, link);
        bool is_idle = !prune_pools(served) && served->job_count == 0;
        bool may_lapse = !catalog->is_directed && served != first;
        served->idle_beats = is_idle && may_lapse ? served->idle_beats + 1 : 0;
        if (is_idle && (!served->is_listed || served->idle_beats * WIRE_BEAT_SECONDS > patience))
            remove_model(catalog, served);
    }
}

/* ---- Requests' names ---- */

ServedModel *catalog_resolve(const Catalog *catalog, const char *name, Error *err) {
    ServedModel *served, *first = NULL;
    bool has_names = false;
    TAILQ_FOREACH(served, &catalog->models, link) {
        if (!served->is_listed)
            continue;
        if (!*name || strcmp(name, served->name[0] ? served->name : served_id(served)) == 0)
            return served;
        first = first ? first : served;
        has_names |= served->name[0] != '\0';
    }
    if (first && !has_names)
        return first;
    if (err && first)
        error_set(err, ERROR_INPUT,
                  "the model %s is not served here; /v1/models and `llm-cluster status` list those that are",
                  span_quote(span_of(name)).text);
    else if (err)
        error_set(err, ERROR_INPUT, "no model is served here; the last one was unloaded");
    return NULL;
}
