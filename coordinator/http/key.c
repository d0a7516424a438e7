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

bool key_check(const char *key, const char *authorization, const char *plain, Problem *problem) {
    bool has_token = strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0;
    if (!has_token && !*plain)
        return problem_set(problem, PROBLEM_BAD_KEY, NULL,
                           "this server needs an API key; send the header \"Authorization: Bearer KEY\"");
    const char *token = has_token ? authorization + strlen(SCHEME) : "";
    return is_key(token + strspn(token, " "), key) || is_key(plain, key) ||
           problem_set(problem, PROBLEM_BAD_KEY, NULL, "the API key is wrong; send the server's --api-key");
}
