#include "tests/fuzz/fuzz.h"
#include "json/json.h"

/* Each member's text must be found, and must mean what the tree holds. */
static void check_members(Bytes text, json_t *object) {
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        Error err;
        Bytes found;
        if (!json_find_text(text, json_object_iter_key(at), &found, &err))
            abort();
        json_error_t problem;
        json_t *again = json_loadb(found.data, found.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
        if (again ? !json_equal(again, json_object_iter_value(at))
                  : json_error_code(&problem) != json_error_numeric_overflow)
            abort();
        json_decref(again);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error err = {0};
    json_t *value = json_parse((const char *)data, size, "input", &err);
    fuzz_check(value, &err);
    json_t *strict = json_loadb((const char *)data, size, 0, NULL);
    if (strict && value && !json_equal(strict, value)) /* respelling must leave plain JSON alone */
        abort();
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS, .most_values = 40, .most_depth = 3};
    json_t *limited = json_parse_within((const char *)data, size, "input", &rules, &err);
    fuzz_check(limited, &err);
    if (limited && !json_equal(limited, value))
        abort();
    check_members((Bytes){(char *)data, size}, limited);
    json_decref(limited);
    json_decref(strict);
    json_decref(value);
    return 0;
}
