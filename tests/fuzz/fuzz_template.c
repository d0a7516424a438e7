/* The input is a template. */
#include "tests/fuzz/fuzz.h"
#include "text/template/template.h"
#include "text/unicode.h"

static const char VARIABLES[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" h\\u00e9 \"}, {\"role\": \"assistant\", "
    "\"content\": \"\"}],"
    "\"tools\": [{\"function\": {\"name\": \"f\"}}], \"bos_token\": \"<s>\", \"eos_token\": \"</s>\","
    "\"word\": \"\\ud83d\\ude00a\", \"numbers\": [3, 1, -2.5], \"table\": {\"b\": [null], \"a\": true}}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const TemplateLimits LIMITS = {.steps = 20000, .memory_bytes = MIB, .output_bytes = 64 * KIB};
    static json_t *variables;
    if (!variables && !(variables = json_loads(VARIABLES, 0, NULL)))
        abort();
    Error err = {0};
    ByteBuffer text = {0};
    Template *template = template_parse((Span){(const char *)data, size}, &err);
    fuzz_check(template && template_render(template, variables, LIMITS, &text, &err), &err);
    if (text.size > LIMITS.output_bytes || utf8_valid_size(buffer_span(&text)) != text.size)
        abort();
    free(text.data);
    template_free(template);
    return 0;
}
