/* Checks a request's API key, which OpenAI's clients send as a bearer token and Anthropic's in x-api-key. */
#pragma once

#include "coordinator/http/key_file.h"
#include "coordinator/http/problem.h"

#define KEY_HEADER "x-api-key"

/* With neither, all requests are let in. */
typedef struct {
    const char *shared; /* --api-key, or empty */
    KeyFile *named;     /* or NULL */
} ApiKeys;

/* Whose key a request has. Starts as {0}. */
typedef struct {
    KeyName name; /* "--api-key" for the shared one; empty where none was needed, or it was wrong */
    bool is_named;
} KeyOwner;

/* `authorization` and `plain` are the values of the two headers, and empty where one is absent. Either may
 * have the key. */
bool key_check(const ApiKeys *keys, const char *authorization, const char *plain, KeyOwner *out,
               Problem *problem);
