#include "tests/unit/text_fixtures.h"

#include <utf8proc.h>

#define REPLACED "\ufffd"
#define FIRST_BYTE_ID 3 /* of <0x00> in the llama2 fixture */

static unsigned short random_state[3] = {1, 2, 3};

static size_t random_below(size_t limit) {
    return (size_t)nrand48(random_state) % limit;
}

/* A small alphabet, so that stop strings overlap themselves and each other. */
static ByteBuffer random_text(size_t most_units) {
    static const char *const UNITS[] = {"a", "a", "aa", "b", " ", "\u00e9", "\u00e8", "你", "🙂", " the"};
    ByteBuffer text = {0};
    for (size_t count = 1 + random_below(most_units); count > 0; count--)
        append(&text, span_of(UNITS[random_below(COUNT_OF(UNITS))]));
    return text;
}

static void assert_utf8(Bytes text) {
    assert_true(utf8proc_decompose((const uint8_t *)text.data, (utf8proc_ssize_t)text.size, NULL, 0, 0) >= 0);
}

static bool ends_with(Span text, const char *end, size_t size) {
    return size <= text.size && memcmp(text.data + text.size - size, end, size) == 0;
}

typedef struct {
    size_t size;
    bool stopped;
} Due;

/* By brute force, how much of `text` is due once `arrived` bytes of it have been generated. */
static Due due_text(Span text, size_t arrived, const StreamOptions *options) {
    while (arrived < text.size && (text.data[arrived] & 0xc0) == 0x80)
        arrived--;
    size_t unsafe = 0;
    for (size_t end = 0; end <= arrived; end++) {
        size_t whole = 0;
        unsafe = 0;
        for (const Bytes *stop = options->stops; stop < options->stops + options->stop_count; stop++)
            for (size_t size = 1; size <= stop->size; size++)
                if (ends_with(span_slice(text, 0, end), stop->data, size)) {
                    unsafe = MAX(unsafe, size);
                    whole = size == stop->size ? MAX(whole, size) : whole;
                }
        if (whole > 0)
            return (Due){options->keep_stop ? end : end - whole, true};
    }
    return (Due){options->keep_stop ? arrived : arrived - unsafe, false};
}

static void check_every_step(const Tokenizer *tokenizer, Span text, TokenIds ids,
                             const StreamOptions *options) {
    TextStream *stream = text_stream_create(tokenizer, options, &err);
    assert_ok(stream, err);
    ByteBuffer sent = {0};
    TextPiece piece;
    Due due = {0};
    for (size_t i = 0, arrived = 0; i < ids.count; i++) {
        arrived += tokenizer_token_bytes(tokenizer, ids.ids[i]).size;
        due = due_text(text, arrived, options);
        assert_ok(text_stream_push(stream, ids.ids[i], &piece, &err), err);
        assert_utf8(piece.text);
        append(&sent, (Span){piece.text.data, piece.text.size});
        assert_same_text(buffer_span(&sent), span_slice(text, 0, due.size));
        assert_int_equal(piece.stopped, due.stopped);
    }
    assert_ok(text_stream_flush(stream, &piece, &err), err);
    assert_same_text((Span){piece.text.data, piece.text.size},
                     span_slice(text, due.stopped ? text.size : due.size, text.size));
    free(sent.data);
    text_stream_free(stream);
}

static void text_is_sent_as_soon_as_it_is_safe(void **state) {
    Tokenizer *tokenizer = open_style("gpt2");
    for (int round = 0; round < 3000; round++) {
        Bytes stops[3];
        StreamOptions options = {
            .stops = stops, .stop_count = random_below(COUNT_OF(stops) + 1), .keep_stop = round % 2};
        for (size_t i = 0; i < options.stop_count; i++) {
            ByteBuffer stop = random_text(5);
            stops[i] = (Bytes){stop.data, stop.size};
        }
        ByteBuffer text = random_text(30);
        TokenIds ids = encode(tokenizer, buffer_span(&text), ENCODE_BARE);
        check_every_step(tokenizer, buffer_span(&text), ids, &options);
        free(ids.ids);
        free(text.data);
        for (size_t i = 0; i < options.stop_count; i++)
            free(stops[i].data);
    }
    tokenizer_free(tokenizer);
}

static void a_prompt_and_its_continuation_join_up(void **state) {
    Tokenizer *tokenizer = open_style("llama2");
    for (int round = 0; round < 1000; round++) {
        ByteBuffer text = random_text(10);
        TokenIds ids = encode(tokenizer, buffer_span(&text), ENCODE_PROMPT);
        size_t cut = random_below(ids.count);
        while (cut > 0 && (tokenizer_token_bytes(tokenizer, ids.ids[cut]).data[0] & 0xc0) == 0x80)
            cut--;
        ByteBuffer start = stream_whole(tokenizer, &(StreamOptions){0}, (TokenIds){ids.ids, cut});
        ByteBuffer rest = stream_whole(tokenizer, &(StreamOptions){.prompt = ids.ids, .prompt_count = cut},
                                       (TokenIds){ids.ids + cut, ids.count - cut});
        append(&start, buffer_span(&rest));
        assert_same_text(buffer_span(&start), buffer_span(&text));
        free(start.data);
        free(rest.data);
        free(ids.ids);
        free(text.data);
    }
    tokenizer_free(tokenizer);
}

/* One token a byte, each followed by a special token and by two ids outside the vocabulary. */
static void check_bytes(const Tokenizer *tokenizer, const char *bytes, const char *stop,
                        const char *expected) {
    int32_t ids[64];
    size_t count = 0;
    for (; *bytes; bytes++, count += 4)
        memcpy(ids + count, (int32_t[]){FIRST_BYTE_ID + (uint8_t)*bytes, 1, -1, INT32_MAX}, 4 * sizeof *ids);
    StreamOptions options = {.stops = &(Bytes){(char *)stop, strlen(stop)}, .stop_count = 1};
    ByteBuffer text = stream_whole(tokenizer, &options, (TokenIds){ids, count});
    assert_same_text(buffer_span(&text), span_of(expected));
    free(text.data);
}

/* The expected texts are those of Python's bytes.decode(errors="replace"). */
static void bad_bytes_are_replaced(void **state) {
    Tokenizer *tokenizer = open_style("llama2");
    check_bytes(tokenizer, "x\xe4\xbd\xa0y", "#", "x你y");
    check_bytes(tokenizer, "x\xe4\xbdy\x80", "#", "x" REPLACED "y" REPLACED);
    check_bytes(tokenizer, "\xed\xa0\x80", "#", REPLACED REPLACED REPLACED);
    check_bytes(tokenizer, "x\xf0\x9f\x99", "#", "x" REPLACED);
    check_bytes(tokenizer, "xy\xf0\x9f", "y" REPLACED, "x");
    tokenizer_free(tokenizer);
}

/* In `script`, ^ is the special token <s>, and any other byte is a token of its own. */
static void check_script(const Tokenizer *tokenizer, const char *script, const char *stop,
                         const char *expected) {
    int32_t ids[64];
    size_t count = 0;
    for (; *script; script++)
        ids[count++] = *script == '^' ? 1 : FIRST_BYTE_ID + (uint8_t)*script;
    Bytes stops[] = {{"yz", 2}, {(char *)stop, strlen(stop)}};
    ByteBuffer text =
        stream_whole(tokenizer, &(StreamOptions){.stops = stops, .stop_count = 2}, (TokenIds){ids, count});
    assert_same_text(buffer_span(&text), span_of(expected));
    free(text.data);
}

static void a_stop_string_matches_a_special_token_that_it_spells(void **state) {
    Tokenizer *tokenizer = open_style("llama2");
    check_script(tokenizer, "ab^c", "<s>", "ab");
    check_script(tokenizer, "ab<s>c", "<s>", "ab");
    check_script(tokenizer, "ab^cd", "b<s>c", "a");
    check_script(tokenizer, "ab^d^b", "b<s>c", "abdb");
    check_script(tokenizer, "ab^c", "s>", "abc");
    check_script(tokenizer, "a^^^bc", "<s><s>b", "a");
    check_script(tokenizer, "a<s>^<s>^bc", "<s><s>b", "a<s>");
    check_script(tokenizer, "a^<s>^<s>bc", "<s><s>b", "a<s>");
    check_script(tokenizer, "ay^zc", "y<s>b", "a");
    tokenizer_free(tokenizer);
}

static void a_stop_string_does_not_start_in_the_prompt(void **state) {
    Tokenizer *tokenizer = open_style("llama2");
    int32_t ids[] = {FIRST_BYTE_ID + 'x', FIRST_BYTE_ID + 'y'};
    StreamOptions options = {
        .prompt = ids, .prompt_count = 1, .stops = &(Bytes){"xy", 2}, .stop_count = 1, .keep_stop = true};
    ByteBuffer text =
        stream_whole(tokenizer, &options, (TokenIds){(int32_t[]){ids[1], ids[0], ids[1], ids[0]}, 4});
    assert_same_text(buffer_span(&text), span_of("yxy"));
    free(text.data);
    tokenizer_free(tokenizer);
}

static void a_stop_string_within_min_tokens_may_begin_a_later_one(void **state) {
    Tokenizer *tokenizer = open_style("llama2");
    int32_t ids[8];
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = FIRST_BYTE_ID + "xababa!y"[i];
    static const char *const EXPECTED[] = {"x", "x", "x", "x", "xab", "xab", "xababa", "xababa!y"};
    Bytes stops[] = {{"aba", 3}, {"!", 1}};
    for (size_t least = 0; least < COUNT_OF(EXPECTED); least++) {
        StreamOptions options = {.stops = stops, .stop_count = 2, .min_tokens = least};
        ByteBuffer text = stream_whole(tokenizer, &options, (TokenIds){ids, COUNT_OF(ids)});
        assert_same_text(buffer_span(&text), span_of(EXPECTED[least]));
        free(text.data);
    }
    tokenizer_free(tokenizer);
}

static void stop_strings_have_limits(void **state) {
    Tokenizer *tokenizer = open_style("gpt2");
    ByteBuffer letters = repeat("a", STREAM_MAX_STOP_BYTES + 1);
    Bytes stops[STREAM_MAX_STOPS + 1];
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        stops[i] = (Bytes){letters.data, STREAM_MAX_STOP_BYTES};
    StreamOptions options = {.stops = stops, .stop_count = STREAM_MAX_STOPS};
    TokenIds ids = encode(tokenizer, buffer_span(&letters), ENCODE_BARE);
    ByteBuffer text = stream_whole(tokenizer, &options, ids);
    assert_int_equal(text.size, 0);

    options.stop_count++;
    assert_refused(text_stream_create(tokenizer, &options, &err), err, "at most 64");
    options.stop_count = 2;
    stops[1].size++;
    assert_refused(text_stream_create(tokenizer, &options, &err), err, "stop string 2 has 1025 bytes");
    stops[1].size = 0;
    assert_refused(text_stream_create(tokenizer, &options, &err), err, "stop string 2 is empty");
    stops[1] = (Bytes){"\xe4\xbd", 2};
    assert_refused(text_stream_create(tokenizer, &options, &err), err, "stop string 2 is not UTF-8");
    free(text.data);
    free(ids.ids);
    free(letters.data);
    tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_sent_as_soon_as_it_is_safe),
        cmocka_unit_test(a_prompt_and_its_continuation_join_up),
        cmocka_unit_test(bad_bytes_are_replaced),
        cmocka_unit_test(a_stop_string_matches_a_special_token_that_it_spells),
        cmocka_unit_test(a_stop_string_does_not_start_in_the_prompt),
        cmocka_unit_test(a_stop_string_within_min_tokens_may_begin_a_later_one),
        cmocka_unit_test(stop_strings_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
