#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "common/file.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    bool json;
} TokenizeOptions;

static const Option OPTIONS[] = {OPTION_JSON(TokenizeOptions)};

static void print_ids(TokenIds tokens, bool json) {
    fputs(json ? "{\"token_ids\": [" : "", stdout);
    for (size_t i = 0; i < tokens.count; i++)
        printf("%s%d", i == 0 ? "" : json ? ", " : ",", tokens.ids[i]);
    puts(json ? "]}" : "");
}

static bool tokenize(const Settings *settings, const void *values, Error *err) {
    const TokenizeOptions *options = values;
    Tokenizer *tokenizer = input_open_tokenizer(settings, err);
    Bytes text = {0};
    TokenIds tokens = {0};
    /* Every byte counts, as it does in a prompt: a byte-order mark and the last newline too. */
    bool ok = tokenizer &&
              file_read_descriptor(STDIN_FILENO, "stdin", TOKENIZER_MAX_TEXT_BYTES, &text, err) &&
              tokenizer_encode(tokenizer, text.data, text.size, ENCODE_PROMPT, &tokens, err);
    if (ok)
        print_ids(tokens, options->json);
    free(tokens.ids);
    free(text.data);
    tokenizer_free(tokenizer);
    return ok;
}

const Command TOKENIZE_COMMAND = {
    .name = "tokenize",
    .brief = "print the token ids of stdin",
    .usage = {.name = "llm-cluster tokenize",
              .summary = "Prints the token ids of stdin, as a prompt would get them.",
              .example = "printf 'Once upon a time' | llm-cluster tokenize /models/bloom",
              .settings = SETTINGS_OF_MODEL,
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(TokenizeOptions),
    .run = tokenize,
};
