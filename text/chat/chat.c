#include "text/chat/chat.h"

#include "text/chat/fit.h"
#include "text/chat/kimi.h"
#include "text/chat/source.h"
#include "text/chat/supplied.h"
#include "text/digest.h"
#include "text/quote.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/recipe_tokens.h"
#include "text/tokenizer/tiktoken.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static const TemplateLimits LIMITS = {
    .steps = 30000000, .memory_bytes = 256 * MIB, .output_bytes = TOKENIZER_MAX_TEXT_BYTES};

typedef struct {
    ByteBuffer source;
    Template *template;
    Error problem;   /* where `template` is NULL: why. Of kind ERROR_NONE if the model has no such template */
    uint64_t digest; /* 0 if the model has no such template */
    bool knows_developer;
    bool sorts_tools;
    Template *tools_writer; /* for a template that reads KIMI_DECLARATIONS; else NULL */
} Variant;

enum { WARNING_UNPARSED = MARK_KINDS, WARNING_COUNT };

static const char *const WARNINGS[WARNING_COUNT] = {
    [MARK_SYSTEM] = "the model's chat template leaves a later system message out of the prompt",
    [MARK_CALL] = "the model's chat template leaves a past tool call out of the prompt",
    [MARK_RESULT] = "the model's chat template leaves a tool's result out of the prompt",
    [MARK_TEXT] = "the model's chat template leaves a message's text out of the prompt",
    [MARK_TOOLS] = "the model's chat template leaves the tools out of the prompt",
    [WARNING_UNPARSED] = "a past call's arguments cannot be read as an object, and stay a string",
};

struct Chat {
    const Tokenizer *tokenizer;
    Variant plain, for_tools;
    atomic_bool has_happened[WARNING_COUNT], is_reported[WARNING_COUNT];
};

/* The text of the config's member `key` if it is a special token, such as bos_token; else empty. */
static Span special_token(const char *key, const json_t *value) {
    return recipe_is_role(key) ? recipe_token_content(value) : span_of("");
}

static bool mentions(Span source, const char *word) {
    return memmem(source.data, source.size, word, strlen(word));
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
        if (token.size > 0 && mentions(source, key))
            tokens += digest_bytes(digest_bytes(0, span_of(key)), token);
    }
    return digest_number(digest_lines(source), tokens);
}

/* Fails only for want of memory. The model's own template may be at fault, and that is kept for later. */
static bool parse_variant(const Chat *chat, Variant *variant, ChatSource source, Error *err) {
    if (!source.file)
        return true;
    if (!buffer_append(&variant->source, source.text, err))
        return false;
    bool declares_tools = mentions(source.text, KIMI_DECLARATIONS);
    variant->sorts_tools = declares_tools || tiktoken_has_kimi_class(tokenizer_config(chat->tokenizer));
    variant->digest = digest_template(chat->tokenizer, source.text);
    if (variant->sorts_tools)
        variant->digest = digest_bytes(variant->digest, span_of("sorted tools"));
    variant->knows_developer = mentions(source.text, "'developer'") || mentions(source.text, "\"developer\"");
    variant->template = template_parse(source.text, &variant->problem);
    if (!variant->template)
        error_add_context(&variant->problem, "cannot use the model's chat template in %s", source.file);
    variant->tools_writer = declares_tools ? template_parse(supplied_kimi_tools(), err) : NULL;
    return !declares_tools || variant->tools_writer;
}

static void free_variant(Variant *variant) {
    free(variant->source.data);
    template_free(variant->template);
    template_free(variant->tools_writer);
}

static bool is_present(const Variant *variant) {
    return variant->template || variant->problem.kind != ERROR_NONE;
}

Chat *chat_create(const Tokenizer *tokenizer, const TextFiles *files, Error *err) {
    Chat *chat = calloc(1, sizeof *chat);
    if (!chat) {
        error_no_memory(err);
        return NULL;
    }
    chat->tokenizer = tokenizer;
    ChatSources sources;
    if (!chat_sources_find(files, tokenizer_config(tokenizer), &sources, &chat->plain.problem))
        error_add_context(&chat->plain.problem, "cannot find the model's chat template");
    bool ok = parse_variant(chat, &chat->plain, sources.plain, err) &&
              parse_variant(chat, &chat->for_tools, sources.for_tools, err);
    json_decref(sources.parsed);
    if (ok)
        return chat;
    chat_free(chat);
    return NULL;
}

void chat_free(Chat *chat) {
    if (!chat)
        return;
    free_variant(&chat->plain);
    free_variant(&chat->for_tools);
    free(chat);
}

uint64_t chat_digest(const Chat *chat) {
    uint64_t plain = chat->plain.digest, for_tools = chat->for_tools.digest;
    return for_tools == 0 || for_tools == plain ? plain : digest_number(plain, for_tools);
}

bool chat_mentions(const Chat *chat, const char *words) {
    return mentions(buffer_span(&chat->plain.source), words) ||
           mentions(buffer_span(&chat->for_tools.source), words);
}

bool chat_has_thinking_switch(const Chat *chat) {
    return chat_mentions(chat, "enable_thinking") || chat_mentions(chat, "thinking is defined") ||
           chat_mentions(chat, "thinking is not defined") || chat_mentions(chat, "if thinking");
}

/* Takes over `value`, which gives way to the request's own. */
static bool add_default(json_t *variables, const char *key, json_t *value, Error *err) {
    if (!json_object_get(variables, key))
        return field_set(variables, key, value, err);
    json_decref(value);
    return true;
}

static bool quotes(const Chat *chat, const char *word) {
    char once[32], twice[32];
    snprintf(once, sizeof once, "'%.24s'", word);
    snprintf(twice, sizeof twice, "\"%.24s\"", word);
    return chat_mentions(chat, once) || chat_mentions(chat, twice);
}

/* The effort to give a template for the one asked for; NULL where its switch says all. A template that lists
 * its efforts may refuse others, and every such list has "high". */
static const char *known_effort(const Chat *chat, const Conversation *conversation) {
    const char *effort = json_string_value(conversation->effort);
    if (quotes(chat, effort))
        return effort;
    if (conversation->skips_thoughts)
        return chat_has_thinking_switch(chat) ? NULL : "low";
    return quotes(chat, "high") ? "high" : effort;
}

/* Templates have two names for their switch. */
static bool add_effort(const Chat *chat, Conversation *conversation, Error *err) {
    if (!conversation->effort)
        return true;
    json_t *variables = conversation->variables;
    const char *effort = known_effort(chat, conversation);
    return add_default(variables, "enable_thinking", json_boolean(!conversation->skips_thoughts), err) &&
           add_default(variables, "thinking", json_boolean(!conversation->skips_thoughts), err) &&
           (!effort || add_default(variables, "reasoning_effort", json_string(effort), err));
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

/* Refuses a role or a form of call that the template does not know. Any other loss is its author's choice,
 * which transformers follows too, and gets a warning. */
static bool check_losses(const Conversation *conversation, const Losses *losses, Error *err) {
    if (losses->lost[MARK_FUNCTION_CALL] > 0)
        return error_input(
            err,
            "messages[%zu]: the model's chat template leaves out \"function_call\". Send it in "
            "\"tool_calls\", and its result with the role \"tool\"",
            losses->first_message[MARK_FUNCTION_CALL]);
    if (losses->lost[MARK_ROLE] == 0)
        return true;
    size_t index = losses->first_message[MARK_ROLE];
    const json_t *message = json_array_get(conversation->messages, index);
    return error_input(
        err, "messages[%zu]: with the role %s, the model's chat template would leave a message out. %s",
        index, span_quote(field_span(json_member(message, "role"))).text,
        conversation_is_instruction(message) ? "Put all instructions in the first message, or in a user's"
                                             : "Use \"system\", \"user\", \"assistant\" or \"tool\"");
}

static bool render_fitted(Chat *chat, const Variant *variant, Conversation *conversation, ByteBuffer *out,
                          Error *err) {
    ChatFit fit;
    if (!chat_fit(variant->template, variant->knows_developer, conversation, LIMITS, &fit, err) ||
        !check_losses(conversation, &fit.losses, err))
        return false;
    bool has_unparsed;
    json_t *messages = chat_form_apply(fit.form, conversation->messages, &has_unparsed, err);
    if (!messages || !conversation_set_messages(conversation, messages, err))
        return false;
    /* This comes after the search for a form, whose mark in the tools must reach the template. */
    if (variant->tools_writer &&
        !kimi_declare_tools(variant->tools_writer, conversation->variables, LIMITS, err))
        return false;
    if (!template_render(variant->template, conversation->variables, LIMITS, out, err))
        return error_context(err, "the model's chat template fails on this conversation%s",
                             has_unparsed ? ", in which a call's arguments cannot be read as a JSON object"
                                          : "");
    for (size_t i = 0; i < WARNING_COUNT && !conversation->is_probe; i++)
        if (i == WARNING_UNPARSED ? has_unparsed : fit.losses.lost[i] > 0)
            chat->has_happened[i] = true;
    return true;
}

bool chat_render_conversation(Chat *chat, Conversation *conversation, ByteBuffer *out, Error *err) {
    const Variant *variant =
        conversation->has_tools && is_present(&chat->for_tools) ? &chat->for_tools : &chat->plain;
    if (!is_present(variant))
        return error_input(err,
                           "the model has no chat template%s. Send a plain prompt, or put a "
                           "chat_template.jinja in its folder",
                           is_present(&chat->for_tools) ? " but the one for tools" : "");
    if (!variant->template) {
        *err = variant->problem;
        return false;
    }
    return add_special_tokens(chat->tokenizer, conversation->variables, err) &&
           add_effort(chat, conversation, err) &&
           (!variant->sorts_tools || kimi_sort_tools(conversation->variables, err)) &&
           render_fitted(chat, variant, conversation, out, err) && conversation_cut(conversation, out, err);
}

bool chat_render(Chat *chat, Span request, ByteBuffer *out, Error *err) {
    Conversation conversation = {0};
    bool ok = conversation_read(request, &conversation, err) &&
              chat_render_conversation(chat, &conversation, out, err);
    conversation_free(&conversation);
    return ok;
}

bool chat_encode(Chat *chat, Span request, TokenIds *out, Error *err) {
    *out = (TokenIds){0};
    ByteBuffer text = {0};
    bool ok = chat_render(chat, request, &text, err) &&
              tokenizer_encode(chat->tokenizer, text.data, text.size, ENCODE_BARE, out, err);
    free(text.data);
    return ok;
}

const char *chat_take_warning(Chat *chat) {
    for (size_t i = 0; i < WARNING_COUNT; i++)
        if (chat->has_happened[i] && !atomic_exchange(&chat->is_reported[i], true))
            return WARNINGS[i];
    return NULL;
}
