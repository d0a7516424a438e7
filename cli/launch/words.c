#include "cli/launch/words.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void words_add(Words *words, const char *format, ...) {
    char *word;
    va_list arguments;
    va_start(arguments, format);
    if (words->count + 1 < COUNT_OF(words->items) && vasprintf(&word, format, arguments) >= 0)
        words->items[words->count++] = word;
    else
        words->incomplete = true;
    va_end(arguments);
}

void words_add_variable(Words *words, const char *name, const char *value) {
    char *entry;
    if (words->variable_count < COUNT_OF(words->variables) && asprintf(&entry, "%s=%s", name, value) >= 0)
        words->variables[words->variable_count++] = entry;
    else
        words->incomplete = true;
}

void words_add_settings(Words *words, const Settings *settings, SettingSet wanted) {
    static const Settings UNSET;
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        const Option *option = settings_option(id);
        bool is_set = memcmp((const char *)settings + option->offset, (const char *)&UNSET + option->offset,
                             option->size) != 0;
        OptionScratch scratch;
        if (!is_set || !(wanted & SETTING_BIT(id)))
            continue;
        if (option->secret)
            words_add_variable(words, settings_variable(id).text, option_format(option, settings, &scratch));
        else
            words_add(words, "--%s=%s", option->name, option_format(option, settings, &scratch));
    }
}

void words_free(Words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    for (size_t i = 0; i < words->variable_count; i++)
        free(words->variables[i]);
    *words = (Words){0};
}

bool words_start_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}
