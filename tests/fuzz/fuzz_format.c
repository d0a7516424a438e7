/* The input is a pattern for % and for str.format, which a template may take from a message. */
#include "tests/fuzz/fuzz.h"
#include "text/template/template.h"
#include "text/unicode.h"

static const char *const SOURCES[] = {
    "{{ pattern | format('hé', -7, 3, 1234.5, 233, none, ['😀']) }}",
    "{{ pattern | format(a='😀', n=-9223372036854775807 - 1) }}",
    "{{ (pattern | safe) % '<é' }}",
    "{{ pattern % 1e300 }}",
    "{{ pattern.format('hé', -7, 12, -1234.5, a={'b': [{'c': 'é'}]}, n=5e-324) }}",
    "{{ pattern.format(1e308, '-inf' | float, true, 0.0, a=none, n=-1) }}",
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const TemplateLimits LIMITS = {.steps = 20000, .memory_bytes = MIB, .output_bytes = 64 * KIB};
    json_t *variables = json_pack("{ss%}", "pattern", size ? (const char *)data : "", size);
    for (size_t i = 0; variables && i < COUNT_OF(SOURCES); i++) {
        Error err = {0};
        ByteBuffer text = {0};
        Template *template = template_parse(span_of(SOURCES[i]), &err);
        if (!template)
            abort();
        fuzz_check(template_render(template, variables, LIMITS, &text, &err), &err);
        if (utf8_valid_size(buffer_span(&text)) != text.size)
            abort();
        free(text.data);
        template_free(template);
    }
    json_decref(variables);
    return 0;
}
