/* cmocka, after the headers that it needs, and checks on Error. */
#pragma once

#include "common/error.h"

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
