/* cmocka, after the headers that it needs, and checks on Error. */
#pragma once

#include "common/error.h"

#include <regex.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* abort() is never reached; it tells the analyzer that a failed check ends the test. */
#define require(condition)              \
    do {                                \
        if (!(condition)) {             \
            fail_msg("%s", #condition); \
            abort();                    \
        }                               \
    } while (0)

#define assert_ok(call, err)                          \
    do {                                              \
        if (!(call)) {                                \
            fail_msg("%s: %s", #call, (err).message); \
            abort();                                  \
        }                                             \
    } while (0)

#define assert_refused(call, err, words)                             \
    do {                                                             \
        assert_false(call);                                          \
        assert_int_equal((err).kind, ERROR_INPUT);                   \
        if (!strstr((err).message, words))                           \
            fail_msg("\"%s\" lacks \"%s\"", (err).message, (words)); \
    } while (0)

/* Where TEST_EXPECTED_SKIPS is set, as in CI, a reason that it does not match fails the test instead. */
static inline void skip_because(const char *reason) {
    const char *expected = getenv("TEST_EXPECTED_SKIPS");
    if (expected) {
        regex_t pattern;
        require(regcomp(&pattern, expected, REG_EXTENDED | REG_NOSUB) == 0);
        bool is_expected = regexec(&pattern, reason, 0, NULL, 0) == 0;
        regfree(&pattern);
        if (!is_expected)
            fail_msg("unexpected skip: %s", reason);
    }
    print_message("skipped: %s\n", reason);
    skip();
}
