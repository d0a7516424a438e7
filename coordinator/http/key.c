#include "coordinator/http/key.h"

#include <strings.h>

#define SCHEME "Bearer "

/* Its time depends on the guess alone. */
static bool is_key(const char *guess, const char *key) {
    size_t guess_size = strlen(guess), key_size = strlen(key);
    size_t difference = guess_size ^ key_size;
    for (size_t i = 0; i < guess_size; i++)
        difference |= (unsigned char)(guess[i] ^ key[i % key_size]);
    return difference == 0;
}

static bool find_owner(const ApiKeys *keys, const char *guess, KeyOwner *out) {
    out->is_named = keys->named && key_file_find(keys->named, guess, &out->name);
    if (!out->is_named && *keys->shared && is_key(guess, keys->shared))
        out->name = (KeyName){"--api-key"};
    return out->name.text[0];
}

bool key_check(const ApiKeys *keys, const char *authorization, const char *plain, KeyOwner *out,
               Problem *problem) {
    if (!*keys->shared && !keys->named)
        return true;
    bool has_token = strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0;
    if (!has_token && !*plain)
        return problem_set(problem, PROBLEM_BAD_KEY, NULL,
                           "this server needs an API key; send the header \"Authorization: Bearer KEY\"");
    const char *token = has_token ? authorization + strlen(SCHEME) : "";
    return find_owner(keys, token + strspn(token, " "), out) || find_owner(keys, plain, out) ||
           problem_set(problem, PROBLEM_BAD_KEY, NULL, "the API key is wrong; send %s",
                       keys->named ? "one that the server lists" : "the server's --api-key");
}
