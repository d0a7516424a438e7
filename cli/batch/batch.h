/* The work of `run` and `generate`: send the requests together, and print the answers in their order, or save
 * each to --output as it ends. */
#pragma once

#include "cli/prompt.h"
#include "cli/session.h"

/* Called only once there is a good request, so that bad input is refused before a model loads. */
typedef bool SessionOpener(CliSession *session, const Settings *settings, Error *err);

/* A request that fails is reported in its place, and the others go on; the whole then fails at the end. */
bool batch_run(const Settings *settings, const PromptOptions *flags, SessionOpener *open_session, Error *err);
