/* The input is a GGUF file. One whose tokenizer loads then encodes some text. */
#include "tests/fuzz/fuzz.h"
#include "text/tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char TEXT[] = "<s> The ranks   share <think>\u00e9 42<|endoftext|>\n";
    Error err = {0};
    Tokenizer *tokenizer = tokenizer_open(fuzz_file(data, size), &err);
    TokenIds ids = {0};
    fuzz_check(tokenizer && tokenizer_encode(tokenizer, TEXT, sizeof TEXT - 1, ENCODE_PROMPT, &ids, &err),
               &err);
    for (size_t i = 0; i < ids.count; i++)
        if (ids.ids[i] < 0 || ids.ids[i] >= tokenizer_size(tokenizer))
            abort();
    free(ids.ids);
    tokenizer_free(tokenizer);
    return 0;
}
