#include "cli/commands.h"
#include "cli/order.h"

typedef struct {
    const char *name;
} UnloadOptions;

static const Option OPTIONS[] = {
    {.name = "name",
     OPTION_FIELD(UnloadOptions, name),
     .kind = OPTION_BORROWED,
     .positional = true,
     .placeholder = "NAME",
     .help = "the model, as `llm-cluster status` calls it"},
};

static bool unload(const Settings *settings, const void *values, Error *err) {
    const UnloadOptions *options = values;
    if (!options->name || !*options->name)
        return error_input(err, "no model is given. Name one: `llm-cluster unload bloom`");
    Settings named = *settings;
    named.origins[SETTING_SERVED_MODEL_NAME] = ORIGIN_FLAG;
    if (!option_parse(settings_option(SETTING_SERVED_MODEL_NAME), options->name, &named, err))
        return error_context(err, "the name");
    return order_give(WIRE__ORDER__VERB__UNLOAD, &named, SETTING_BIT(SETTING_SERVED_MODEL_NAME), err);
}

const Command UNLOAD_COMMAND = {
    .name = "unload",
    .brief = "drain a model of a running cluster, and stop it",
    .usage = {.name = "llm-cluster unload",
              .summary =
                  "Has `llm-cluster serve` take no more requests for a model, and returns once its answers\n"
                  "have ended and its replicas have stopped.",
              .example = "llm-cluster unload bloom",
              .settings = SETTINGS_OF_CLIENT,
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(UnloadOptions),
    .run = unload,
};
