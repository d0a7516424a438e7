#include "cli/bench_input.h"

#include "cli/input.h"
#include "common/lines.h"

#include <stdlib.h>

#define MAX_INPUT_BYTES (256 * MIB)

/* A line starts from what `run --json` has when no other flag is given. */
static bool set_flags(PromptOptions *flags, int max_tokens, Error *err) {
    for (const Option *option = PROMPT_OPTIONS; option < PROMPT_OPTIONS + PROMPT_OPTION_COUNT; option++)
        if (option->initial && !option_parse(option, option->initial, flags, err))
            return false;
    flags->max_tokens = max_tokens;
    flags->json = true;
    return true;
}

static bool add_line(BenchInput *input, BenchLine line, Error *err) {
    bool is_full = (input->count & (input->count - 1)) == 0; /* the room is a power of two */
    if (is_full) {
        BenchLine *grown = reallocarray(input->lines, MAX(2 * (size_t)input->count, 1), sizeof *grown);
        if (!grown)
            return error_no_memory(err);
        input->lines = grown;
    }
    input->lines[input->count++] = line;
    Prompt prompt;
    bool ok = bench_input_prompt(input, input->count - 1, &prompt, err);
    prompt_free(&prompt);
    return ok;
}

bool bench_input_read(const char *path, int max_tokens, BenchInput *out, Error *err) {
    out->name = input_name(path);
    Lines lines;
    if (!set_flags(&out->flags, max_tokens, err) || !input_read(path, MAX_INPUT_BYTES, &out->text, err) ||
        !lines_start(out->text, out->name, &lines, err))
        return false;
    for (const char *line; (line = lines_next(&lines));)
        if (!add_line(out, (BenchLine){line, lines.number}, err))
            return false;
    return out->count > 0 ||
           error_input(err, "%s has no requests. Write one on each line: {\"prompt\": \"Hello\"}", out->name);
}

bool bench_input_prompt(const BenchInput *input, int index, Prompt *out, Error *err) {
    if (!prompt_from_line(&input->flags, input->lines[index % input->count].text, out, err))
        return bench_input_blame(input, index, err);
    LlmRequest *request = &out->request;
    request->no_cache = true;
    if (!request->has_seed)
        request->seed = (uint64_t)index;
    request->has_seed = true;
    return true;
}

bool bench_input_blame(const BenchInput *input, int index, Error *err) {
    return error_context(err, "%s line %d", input->name, input->lines[index % input->count].number);
}

void bench_input_free(BenchInput *input) {
    free(input->lines);
    free(input->text.data);
    *input = (BenchInput){0};
}
