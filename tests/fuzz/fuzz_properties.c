/* The input is a file for --config: ours, or a serving.properties. */
#include "common/settings/read.h"
#include "common/settings/settings.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const Usage USAGE = {.name = "fuzz", .settings = SETTING_SPAN(0, SETTING_COUNT - 1)};
    static Settings settings;
    Error err = {0};
    char *words[] = {"fuzz", "--config", (char *)fuzz_file(data, size)};
    fuzz_check(settings_read(&USAGE, COUNT_OF(words), words, &settings, NULL, &err), &err);
    return 0;
}
