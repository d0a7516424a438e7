#include "tests/fuzz/fuzz.h"
#include "json/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error err = {0};
    json_t *value = json_parse((const char *)data, size, "input", &err);
    fuzz_check(value, &err);
    json_t *strict = json_loadb((const char *)data, size, 0, NULL);
    if (strict && value && !json_equal(strict, value)) /* respelling must leave plain JSON alone */
        abort();
    json_decref(strict);
    json_decref(value);
    return 0;
}
