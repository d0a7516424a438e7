/* The input is what a client sends: it is tokenized as a prompt, and read as a conversation. */
#include "common/file.h"
#include "tests/fuzz/fuzz.h"
#include "text/chat/chat.h"
#include "text/unicode.h"

static struct {
    const char *style, *template;
    Tokenizer *tokenizer;
    Chat *chat;
} models[] = {{.style = FIXTURES "/tokenizers/llama3", .template = FIXTURES "/chat/headers.jinja"},
              {.style = FIXTURES "/tokenizers/llama2", .template = FIXTURES "/chat/brackets.jinja"},
              {.style = FIXTURES "/tokenizers/qwen2", .template = FIXTURES "/chat/reasoning.jinja"},
              {.style = FIXTURES "/tokenizers/added_tokens", .template = FIXTURES "/chat/reasoning.jinja"},
              {.style = FIXTURES "/tokenizers/gpt2", .template = FIXTURES "/chat/forms/nulls.jinja"},
              {.style = FIXTURES "/tokenizers/gpt2", .template = FIXTURES "/chat/forms/parts.jinja"},
              {.style = FIXTURES "/tokenizers/kimi", .template = FIXTURES "/chat/forms/verbatim.jinja"}};

static void open_model(size_t index) {
    Error err;
    TextFiles files;
    Bytes source;
    if (!text_files_read(models[index].style, &files, &err) ||
        !file_read(models[index].template, MIB, &source, &err) ||
        !text_files_add(&files, "chat_template.jinja", source.data, source.size, &err) ||
        !(models[index].tokenizer = tokenizer_create(&files, &err)) ||
        !(models[index].chat = chat_create(models[index].tokenizer, &files, &err)))
        abort();
    free(source.data);
    text_files_free(&files);
}

/* The first model's is byte-level with no normalizer, so its tokens spell the text. */
static void check_spelling(TokenIds ids, Span text) {
    for (size_t i = 0; i < ids.count; i++) {
        Bytes token = tokenizer_token_bytes(models[0].tokenizer, ids.ids[i]);
        if (!span_starts_with(text, (Span){token.data, token.size}))
            abort();
        text = span_slice(text, token.size, text.size);
    }
    if (text.size > 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Span text = {(const char *)data, size};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        if (!models[i].chat)
            open_model(i);
        Error err = {0};
        TokenIds ids;
        bool ok = tokenizer_encode(models[i].tokenizer, text.data, size, ENCODE_BARE, &ids, &err);
        if (ok != (utf8_valid_size(text) == size))
            abort();
        if (ok && i == 0)
            check_spelling(ids, text);
        free(ids.ids);
        fuzz_check(chat_encode(models[i].chat, text, &ids, &err), &err);
        free(ids.ids);
    }
    return 0;
}
