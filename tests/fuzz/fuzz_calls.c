/* The input is a model's answer, in every format. However its text arrives, it must sort into the same
 * pieces, and the arguments of a finished call must be a JSON object. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/speaker.h"
#include "text/template/characters.h"
#include "json/json.h"

static Speaker speakers[SPEAKER_FAMILIES];
static Turn *turns[SPEAKER_FAMILIES];

/* Jansson refuses some valid JSON: huge numbers, deep nesting, and certain escapes. */
static void check_arguments(Span text) {
    json_error_t error;
    json_t *json = json_loadb(text.data, text.size, JSON_ALLOW_NUL, &error);
    bool is_excused = !json && (json_error_code(&error) == json_error_numeric_overflow ||
                                json_error_code(&error) == json_error_null_byte_in_key ||
                                json_error_code(&error) == json_error_stack_overflow ||
                                strstr(error.text, "invalid Unicode"));
    if (!json_is_object(json) && !is_excused)
        abort();
    json_decref(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span text = {(const char *)data, size};
    text.size = MIN(utf8_valid_size(text), characters_find(text, span_of("«"), 0));
    for (size_t i = size % 4; i < SPEAKER_FAMILIES; i += 4) {
        if (!turns[i]) {
            speakers[i] = speaker_open_family(i, i % 2 ? MARKS_PLAIN : MARKS_SPECIAL);
            turns[i] = speaker_turn(&speakers[i], &(TurnWishes){span_of(SPEAKER_REQUEST), CALLS_AUTO,
                                                                .separates_thoughts = true});
        }
        TokenIds ids = speaker_encode(&speakers[i], text);
        Heard one = speaker_hear(&speakers[i], turns[i], ids, (Delivery){.is_cut = size % 3 == 0});
        Heard other =
            speaker_hear(&speakers[i], turns[i], ids, (Delivery){.seed = size + 1, .is_cut = size % 3 == 0});
        if (!span_equals(buffer_span(&one.pieces), buffer_span(&other.pieces)) ||
            one.summary.is_cut_short != other.summary.is_cut_short)
            abort();
        for (int call = 0; call < one.summary.calls - one.summary.is_cut_short; call++)
            check_arguments(heard_arguments(&one, call));
        heard_free(&one);
        heard_free(&other);
        free(ids.ids);
    }
    return 0;
}
