#include "cli/commands.h"
#include "cli/order.h"
#include "cli/supervisor/intent.h"

static bool scale(const Settings *settings, const void *options, Error *err) {
    (void)options;
    bool asks_for_change = false;
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        asks_for_change |= SETTINGS_OF_SCALE & SETTING_BIT(id) && id != SETTING_SERVED_MODEL_NAME &&
                           settings->origins[id] != ORIGIN_DEFAULT;
    if (!asks_for_change)
        return error_input(err, "no new shape is given. Give -n, --tp, --pp, --replicas or --hostfile");
    return order_give(WIRE__ORDER__VERB__SCALE, settings, SETTINGS_OF_SCALE, err);
}

const Command SCALE_COMMAND = {
    .name = "scale",
    .brief = "change the ranks, stages, replicas or hosts of a running cluster",
    .usage = {.name = "llm-cluster scale",
              .summary =
                  "Changes the shape of a model that `llm-cluster serve` runs, and returns once the new one\n"
                  "alone is serving. No request fails. What is not given stays as it is, whatever default\n"
                  "is shown below. A change that does not fit or fails leaves the old shape serving.",
              .example = "llm-cluster scale -n 16 --hostfile hostfile",
              .settings = SETTINGS_OF_SCALE | SETTINGS_OF_CLIENT},
    .run = scale,
};
