#include "text/chat.h"

#include "common/file.h"
#include "text/conversation.h"
#include "text/digest.h"
#include "text/fields.h"
#include "text/recipe_tokens.h"
#include "text/template/template.h"

#include <stdlib.h>

#define OWN_FILE "chat_template.jinja"

static const TemplateLimits LIMITS = {
    .steps = 30000000, .memory_bytes = 256 * MIB, .output_bytes = TOKENIZER_MAX_TEXT_BYTES};

typedef struct {
    Template *template;
    Error problem;   /* where `template` is NULL: why. Of kind ERROR_NONE if the model has no such template */
    uint64_t digest; /* 0 if the model has no such template */
} Variant;

struct Chat {
    const Tokenizer *tokenizer;
    Variant plain, for_tools;
};

/* The text of the config's member `key` if it is a special token, such as bos_token; else empty. */
static Span special_token(const char *key, const json_t *value) {
    const char *last_word = strrchr(key, '_');
    return last_word && strcmp(last_word, "_token") == 0 ? recipe_token_content(value) : span_of("");
}

/* Jinja reads every kind of line end alike, and drops one from the end. */
static uint64_t digest_lines(Span source) {
    uint64_t digest = 1;
    for (size_t begin = 0, end; begin < source.size; begin = end + 1) {
        for (end = begin; end < source.size && source.data[end] != '\r' && source.data[end] != '\n';)
            end++;
        digest = digest_bytes(digest, span_slice(source, begin, end));
        end += span_starts_with(span_slice(source, end, source.size), span_of("\r\n"));
    }
    return digest;
}

/* The tokens are summed, so that their order in the file does not count. */
static uint64_t digest_template(const Tokenizer *tokenizer, Span source) {
    uint64_t tokens = 0;
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)tokenizer_config(tokenizer), key, value) {
        Span token = special_token(key, value);
        if (token.size > 0 && memmem(source.data, source.size, key, strlen(key)))
            tokens += digest_bytes(digest_bytes(0, span_of(key)), token);
    }
    return digest_number(digest_lines(source), tokens);
}

static void parse_variant(const Chat *chat, Variant *variant, Span source, const char *file) {
    variant->digest = digest_template(chat->tokenizer, source);
    variant->template = template_parse(source, &variant->problem);
    if (!variant->template)
        error_add_context(&variant->problem, "cannot use the model's chat template in %s", file);
}

static bool is_present(const Variant *variant) {
    return variant->template || variant->problem.kind != ERROR_NONE;
}

/* One template, or a list of them with names. */
static void parse_config(Chat *chat, const json_t *given) {
    if (json_is_string(given))
        parse_variant(chat, &chat->plain, field_span(given), "tokenizer_config.json");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *entry = json_array_get(given, i), *source = json_member(entry, "template");
        Span name = field_span(json_member(entry, "name"));
        Variant *variant = span_equals(name, span_of("default"))    ? &chat->plain
                           : span_equals(name, span_of("tool_use")) ? &chat->for_tools
                                                                    : NULL;
        if (variant && !is_present(variant) && json_is_string(source))
            parse_variant(chat, variant, field_span(source), "tokenizer_config.json");
    }
}

Chat *chat_create(const Tokenizer *tokenizer, const TextFiles *files, Error *err) {
    Chat *chat = calloc(1, sizeof *chat);
    if (!chat) {
        error_no_memory(err);
        return NULL;
    }
    chat->tokenizer = tokenizer;
    const Bytes *file = text_files_find(files, OWN_FILE);
    if (file)
        parse_variant(chat, &chat->plain, (Span){file->data, file->size}, OWN_FILE);
    else
        parse_config(chat, json_member(tokenizer_config(tokenizer), "chat_template"));
    return chat;
}

void chat_free(Chat *chat) {
    if (!chat)
        return;
    template_free(chat->plain.template);
    template_free(chat->for_tools.template);
    free(chat);
}

uint64_t chat_digest(const Chat *chat) {
    uint64_t plain = chat->plain.digest, for_tools = chat->for_tools.digest;
    return for_tools == 0 || for_tools == plain ? plain : digest_number(plain, for_tools);
}

/* bos_token and its like, unless the request gives its own. */
static bool add_special_tokens(const Tokenizer *tokenizer, json_t *variables, Error *err) {
    const char *key;
    const json_t *token;
    json_object_foreach((json_t *)tokenizer_config(tokenizer), key, token) {
        Span content = special_token(key, token);
        if (content.size > 0 && !json_object_get(variables, key) &&
            json_object_set_new(variables, key, json_stringn(content.data, content.size)) != 0)
            return error_no_memory(err);
    }
    return true;
}

static bool render_conversation(const Chat *chat, const Conversation *conversation, Buffer *out, Error *err) {
    const Variant *variant =
        conversation->has_tools && is_present(&chat->for_tools) ? &chat->for_tools : &chat->plain;
    if (!is_present(variant))
        return error_input(err, "the model has no chat template. Send a plain prompt, or put a " OWN_FILE
                                " in its folder");
    if (!variant->template) {
        *err = variant->problem;
        return false;
    }
    if (!add_special_tokens(chat->tokenizer, conversation->variables, err))
        return false;
    if (!template_render(variant->template, conversation->variables, LIMITS, out, err))
        return error_context(err, "the model's chat template fails on this conversation");
    return conversation_cut(conversation, out, err);
}

bool chat_render(const Chat *chat, Span request, Buffer *out, Error *err) {
    if (request.size > TOKENIZER_MAX_TEXT_BYTES)
        return error_input(err, "the conversation is larger than the limit of %s. Send a shorter one",
                           size_text(TOKENIZER_MAX_TEXT_BYTES).text);
    Conversation conversation = {0};
    bool ok =
        conversation_read(request, &conversation, err) && render_conversation(chat, &conversation, out, err);
    json_decref(conversation.variables);
    return ok;
}

bool chat_encode(const Chat *chat, Span request, TokenIds *out, Error *err) {
    *out = (TokenIds){0};
    Buffer text = {0};
    bool ok = chat_render(chat, request, &text, err) &&
              tokenizer_encode(chat->tokenizer, text.data, text.size, ENCODE_BARE, out, err);
    free(text.data);
    return ok;
}
