/* What the user wants of one model, how a command alters that, and what is left of it without some hosts.
 * These are pure functions. */
#pragma once

#include "cli/launch/hosts.h"
#include "common/settings/settings.h"

#define SETTINGS_OF_SHAPE (SETTING_SPAN(SETTING_RANKS, SETTING_PP) | SETTING_BIT(SETTING_MIN_RANKS))

/* What each command may give. None that `scale` takes changes an answer. */
#define SETTINGS_OF_SCALE                                                                        \
    (SETTINGS_OF_SHAPE | SETTING_BIT(SETTING_SERVED_MODEL_NAME) | SETTING_BIT(SETTING_THREADS) | \
     SETTING_BIT(SETTING_MEMORY) | SETTING_SPAN(SETTING_MAX_BATCH_TOKENS, SETTING_KV_TOKENS))
#define SETTINGS_OF_LOAD \
    (SETTINGS_OF_SCALE | (SETTINGS_OF_REPLICA & ~SETTING_SPAN(SETTING_INTERFACE, SETTING_STEP_TIMEOUT)))

typedef struct {
    Settings settings; /* `ranks` may be 0, for the default */
    Hosts hosts;
} Intent;

/* Makes `settings`, which are those of `serve`, what a model starts from that replaces none: all that speaks
 * of the hosts stays, and all that speaks of a model or its shape has its default. */
void intent_forget_model(Settings *settings);

/* Copies the settings in `which` from `given`. Of -n, --tp and --pp, it drops those that were not given and
 * no longer suit. Another model drops the adapter. */
void intent_amend(Settings *settings, const Settings *given, SettingSet which);

/* Takes the model's, the adapter's and the draft model's folders as a plan has found them, so that a later
 * shape loads the same files though a name in the Hugging Face cache has moved on. */
void intent_take_paths(Settings *settings, const Settings *planned);

/* `lost` marks hosts of the intent. The others keep their ranks, and fill their free slots: with whole
 * replicas of the same shape if one fits, and else with one smaller replica. `out` is not `intent`. */
bool intent_without(const Intent *intent, const bool *lost, Intent *out, Error *err);
