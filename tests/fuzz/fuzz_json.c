#include "tests/fuzz/fuzz.h"
#include "json/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error err = {0};
    json_t *value = json_parse((const char *)data, size, "input", &err);
    fuzz_check(value, &err);
    json_t *strict = json_loadb((const char *)data, size, 0, NULL);
    if (strict && value && !json_equal(strict, value)) /* respelling must leave plain JSON alone */
        abort();
    JsonRules rules = {JSON_HUGE_INTEGERS, 40, 3, 0};
    json_t *limited = json_parse_within((const char *)data, size, "input", &rules, &err);
    fuzz_check(limited, &err);
    if (limited && !json_equal(limited, value))
        abort();
    json_decref(limited);
    json_decref(strict);
    json_decref(value);
    return 0;
}
