#include "tests/fuzz/fuzz.h"
#include "text/tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char TEXT[] = "<s> The ranks   share <think>\u00e9\n";
    TextFiles files = {0};
    Error err = {0};
    if (!text_files_add(&files, "tokenizer.model", (const char *)data, size, &err))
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
    return 0;
}
