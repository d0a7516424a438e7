#include "tests/fuzz/fuzz.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

/* `config` is the text of tokenizer_config.json. */
static void try_as(const char *name, const char *config, const uint8_t *data, size_t size) {
    static const char TEXT[] = "<s> The ranks   share <think>\u00e9\n";
    TextFiles files = {0};
    Error err = {0};
    if (!text_files_add(&files, name, (const char *)data, size, &err) ||
        !text_files_add(&files, "tokenizer_config.json", config, strlen(config), &err))
        abort();
    Tokenizer *tokenizer = tokenizer_create(&files, &err);
    TokenIds ids = {0};
    fuzz_check(tokenizer && tokenizer_encode(tokenizer, TEXT, sizeof TEXT - 1, ENCODE_PROMPT, &ids, &err),
               &err);
    for (size_t i = 0; i < ids.count; i++)
        if (ids.ids[i] < 0 || ids.ids[i] >= tokenizer_size(tokenizer))
            abort();
    free(ids.ids);
    tokenizer_free(tokenizer);
    text_files_free(&files);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* This id suits the seed, which has 375 tokens, and lists that are somewhat shorter. */
    static const char KIMI[] = "{\"tokenizer_class\": \"TikTokenTokenizer\", "
                               "\"added_tokens_decoder\": {\"380\": {\"content\": \"<think>\"}}}";
    try_as("tokenizer.model", "{}", data, size);
    try_as("tiktoken.model", KIMI, data, size);
    return 0;
}
