#include "cli/commands.h"
#include "cli/order.h"
#include "cli/supervisor/intent.h"

static bool load(const Settings *settings, const void *options, Error *err) {
    (void)options;
    return order_give(WIRE__ORDER__VERB__LOAD, settings, SETTINGS_OF_LOAD, err);
}

const Command LOAD_COMMAND = {
    .name = "load",
    .brief = "add a model to a running cluster, or replace one",
    .usage =
        {.name = "llm-cluster load",
         .summary =
             "Has `llm-cluster serve` add a model, or replace the one of that name, and returns once it\n"
             "alone serves the name. With no name it replaces the first. A replacement keeps the shape\n"
             "and the dtype unless they are given. If it fails to load, the old version goes on serving.",
         .example = "llm-cluster load /models/bloom-v2 --served-model-name bloom",
         .settings = SETTINGS_OF_LOAD | SETTINGS_OF_CLIENT},
    .run = load,
};
