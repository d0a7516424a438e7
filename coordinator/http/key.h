/* Checks a request's API key, which OpenAI's clients send as a bearer token and Anthropic's in x-api-key. */
#pragma once

#include "coordinator/http/problem.h"

#define KEY_HEADER "x-api-key"

/* `authorization` and `plain` are the values of the two headers, and empty where one is absent. Either may
 * have the key, which is not empty. */
bool key_check(const char *key, const char *authorization, const char *plain, Problem *problem);
