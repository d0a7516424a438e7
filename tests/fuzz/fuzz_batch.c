/* The input is a file of requests in either format, and after a form feed the results that a run has left. */
#include "cli/batch/openai.h"
#include "cli/batch/results.h"
#include "tests/fuzz/fuzz.h"

static void read_lines(const RequestFile *requests) {
    static const PromptOptions FLAGS = {.top_p = 1, .typical_p = 1, .repetition_penalty = 1, .json = true};
    for (size_t i = 0; i < requests->count; i++) {
        Error err = {0};
        if (requests->is_openai) {
            OpenaiLine line;
            if (!openai_line_read(requests->lines[i].text, &line, &err) || line.body.data[0] != '{')
                abort();
            openai_line_free(&line);
        } else {
            Prompt prompt;
            fuzz_check(prompt_from_line(&FLAGS, requests->lines[i].text, &prompt, &err), &err);
            prompt_free(&prompt);
        }
    }
}

/* Whatever is kept must be a whole line. */
static void check_places(const ResultFile *file, Span text) {
    for (size_t i = 0; i < file->requests->count; i++) {
        ResultPlace place = file->places[i];
        uint64_t end = place.offset + place.size;
        if (place.is_answer && (end > file->size || end > text.size || text.data[end - 1] != '\n' ||
                                (place.offset > 0 && text.data[place.offset - 1] != '\n')))
            abort();
    }
}

static void read_results(const RequestFile *requests, Span text) {
    Error err = {0};
    ResultFile file = {.path = "results", .requests = requests};
    file.stream = fopen(fuzz_file((const uint8_t *)text.data, text.size), "r");
    if (!file.stream)
        abort();
    bool ok = results_scan(&file, &err);
    fuzz_check(ok, &err);
    if (ok)
        check_places(&file, text);
    results_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span text = {(const char *)data, size};
    const char *feed = memchr(data, '\f', size);
    size_t cut = feed ? (size_t)(feed - text.data) : size;
    Error err = {0};
    ByteBuffer input = {0};
    RequestFile requests = {0};
    if (!buffer_append(&input, span_slice(text, 0, cut), &err))
        abort();
    bool ok = requests_read((Bytes){input.data, input.size}, "input", &requests, &err);
    fuzz_check(ok, &err);
    if (ok) {
        read_lines(&requests);
        read_results(&requests, span_slice(text, MIN(cut + 1, size), size));
    }
    free(requests.lines);
    free(input.data);
    return 0;
}
