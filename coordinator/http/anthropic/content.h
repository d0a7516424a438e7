/* Reads the conversation of a body of /v1/messages: its system prompt, and the blocks of its messages. */
#pragma once

#include "coordinator/http/transcript.h"

/* `system` may be NULL. */
bool anthropic_read_content(const Body *body, json_t *system, const json_t *messages, Transcript *transcript,
                            Problem *problem);
