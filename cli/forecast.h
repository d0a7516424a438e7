/* What `plan` finds: whether each replica fits its site, and what would if there are too few GPUs. */
#pragma once

#include "cli/site.h"

typedef struct {
    const Settings *settings;
    SiteOptions site;
    const Model *model, *draft; /* the second may be NULL */
    Dtype dtype;
} ForecastQuestion;

typedef struct {
    Budget budget;
    Fit fit; /* of its memory alone */
} ReplicaForecast;

typedef struct {
    Site site;
    ReplicaForecast replicas[MAX_REPLICAS]; /* as many as the site has */
    bool fits;                              /* every replica does, and each rank has its GPU */
    Error refusal;                          /* if not */
} Forecast;

/* Fails only for settings that no site could meet. `out` is freed either way, and borrows the models. */
bool forecast_make(const ForecastQuestion *question, Forecast *out, Error *err);
void forecast_free(Forecast *forecast);
