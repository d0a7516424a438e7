#include "cli/forecast.h"

#include "cli/launch/hosts.h"
#include "engine/advice.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TRIES = 16 }; /* for each kind of cure */

static bool fit_replicas(const ForecastQuestion *question, Forecast *out, Error *err) {
    memset(out, 0, sizeof *out);
    if (!site_describe(question->settings, &question->site, &out->site, err))
        return false;
    const Site *site = &out->site;
    out->fits = !site->gpus.shortage.kind;
    for (int i = 0; i < site->replicas; i++) {
        ReplicaForecast *replica = &out->replicas[i];
        replica->budget =
            (Budget){question->model, question->dtype, site->ranks + (ptrdiff_t)i * site->rank_count,
                     site->rank_count, .wishes = budget_wishes(question->settings)};
        if (question->draft)
            replica->budget.draft = budget_draft_room(&replica->budget, question->draft);
        if (!budget_fit(&replica->budget, &replica->fit, err))
            return false;
        out->fits &= replica->fit.fits;
    }
    return true;
}

void forecast_free(Forecast *forecast) {
    for (int i = 0; i < forecast->site.replicas; i++)
        plan_free(&forecast->replicas[i].fit.plan);
    free(forecast->site.ranks);
}

/* ---- Cures for a shortage of GPUs ---- */

typedef struct {
    ForecastQuestion question;
    Settings settings; /* the question's, to be changed */
    char cures[256];
} CureSearch;

static bool would_fit(const ForecastQuestion *question) {
    Forecast forecast;
    Error ignored;
    bool fits = fit_replicas(question, &forecast, &ignored) && forecast.fits;
    forecast_free(&forecast);
    return fits;
}

static void add_cure(CureSearch *search, const char *flag, int value) {
    size_t used = strlen(search->cures);
    snprintf(search->cures + used, sizeof search->cures - used, "%s%s %d", used ? "; " : "", flag, value);
}

/* Offers the nearest value with which all fits, going up or down from `first` by `step`. */
static void try_values(CureSearch *search, const char *flag, int *value, int first, int step) {
    int given = *value;
    *value = first;
    for (int i = 0; i < MOST_TRIES && *value >= 1 && *value <= MAX_HOSTS; i++, *value += step) {
        if (would_fit(&search->question)) {
            add_cure(search, flag, *value);
            break;
        }
    }
    *value = given;
}

static void try_more_gpus(CureSearch *search, int count) {
    char text[16];
    snprintf(text, sizeof text, "%d", count);
    ForecastQuestion question = search->question;
    question.site.gpus_per_host = text;
    if (would_fit(&question))
        add_cure(search, "--gpus-per-host", count);
}

static void refuse_shortage(const ForecastQuestion *question, const Site *site, Error *out) {
    const GpuCount *gpus = &site->gpus;
    if (gpus->lacks_only_slots) {
        error_input(out, "the model does not fit: %s", gpus->shortage.message);
        return;
    }
    CureSearch search = {.question = *question, .settings = *question->settings};
    search.question.settings = &search.settings;
    try_values(&search, "--replicas", &search.settings.replicas, gpus->available / site->rank_count, -1);
    try_values(&search, "-n", &search.settings.ranks, gpus->available / site->replicas, -1);
    try_values(&search, "--hosts", &search.question.site.hosts,
               CEIL_DIV(gpus->needed, gpus->available / site->host_count), 1);
    try_more_gpus(&search, gpus->most_on_a_host);
    error_input(out, "the model does not fit: %s. %s%s", gpus->shortage.message,
                search.cures[0] ? "Each of these would fit: " : "No one change would do", search.cures);
}

bool forecast_make(const ForecastQuestion *question, Forecast *out, Error *err) {
    if (!fit_replicas(question, out, err))
        return false;
    if (out->site.gpus.shortage.kind)
        refuse_shortage(question, &out->site, &out->refusal);
    for (int i = 0; i < out->site.replicas && !out->refusal.kind; i++) {
        const ReplicaForecast *replica = &out->replicas[i];
        if (replica->fit.fits)
            continue;
        advice_refuse(&replica->budget, &replica->fit, &out->refusal);
        if (i > 0)
            error_context(&out->refusal, "in replica %d", i);
    }
    return true;
}
