/* render-chats MODEL: turns each line of stdin, a conversation, into a line of JSON with the "text" of its
 * prompt or an "error", and its "warnings". compare_templates.py holds these to transformers. */
#include "common/log.h"
#include "text/chat/chat.h"
#include "json/json.h"

#include <stdio.h>
#include <stdlib.h>

/* Each conversation has a Chat of its own, since one gives each warning only once. */
static bool render(const Tokenizer *tokenizer, const TextFiles *files, Span request, Error *err) {
    Chat *chat = chat_create(tokenizer, files, err);
    if (!chat)
        return false;
    ByteBuffer text = {0};
    json_t *line = chat_render(chat, request, &text, err)
                       ? json_pack("{ss% s[]}", "text", buffer_span(&text).data, text.size, "warnings")
                       : json_pack("{ss s[]}", "error", err->message, "warnings");
    for (const char *warning; (warning = chat_take_warning(chat));)
        json_array_append_new(json_object_get(line, "warnings"), json_string(warning));
    bool ok = (json_dumpf(line, stdout, JSON_ENSURE_ASCII) == 0 && puts("") >= 0) ||
              error_runtime(err, "cannot write a result");
    json_decref(line);
    free(text.data);
    chat_free(chat);
    return ok;
}

int main(int count, char **arguments) {
    log_set_program("render-chats");
    Error err;
    TextFiles files = {0};
    bool ok =
        count == 2 ? text_files_read(arguments[1], &files, &err) : error_input(&err, "name a model's folder");
    Tokenizer *tokenizer = ok ? tokenizer_create(&files, &err) : NULL;
    ok = tokenizer != NULL;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; ok && (size = getline(&line, &capacity, stdin)) > 0;)
        ok = render(tokenizer, &files, (Span){line, (size_t)size}, &err);
    free(line);
    tokenizer_free(tokenizer);
    text_files_free(&files);
    return ok ? 0 : log_failure(&err);
}
