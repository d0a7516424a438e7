/* Reads the `input` of /v1/responses: a text, or a list of items. */
#pragma once

#include "coordinator/http/responses/tools.h"

bool responses_read_input(ResponseReader *reader, const json_t *input);
