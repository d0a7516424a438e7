#include "common/adapter_text.h"

#include "common/tokenizer_file.h"

#include <string.h>

static bool has(const char *folder, const char *name) {
    Path path;
    Error ignored;
    return path_join(&path, folder, name, &ignored) && file_exists(path.text);
}

/* Trainers save the whole tokenizer with an adapter, and then nothing of the base model's may show through. A
 * template can lie in several files, so any that the adapter has hides all the base model's. */
bool adapter_text_decides(const char *adapter, const char *name) {
    if (!adapter || !adapter[0] || strcmp(name, "config.json") == 0 ||
        strcmp(name, "generation_config.json") == 0)
        return false;
    if (has(adapter, "tokenizer.json") || has(adapter, "vocab.json") || has(adapter, TOKENIZER_MODEL_FILE) ||
        has(adapter, TIKTOKEN_MODEL_FILE))
        return true;
    bool is_template = strstr(name, "chat_template") || strcmp(name, "processor_config.json") == 0;
    return has(adapter, name) ||
           (is_template && (has(adapter, "tokenizer_config.json") || has(adapter, "chat_template.jinja")));
}
