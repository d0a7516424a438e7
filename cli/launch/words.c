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

void words_add_settings(Words *words, const Settings *settings, SettingSet wanted) {
    static const Settings UNSET;
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        const Option *option = settings_option(id);
        bool is_set = memcmp((const char *)settings + option->offset, (const char *)&UNSET + option->offset,
                             option->size) != 0;
        OptionScratch scratch;
        if (is_set && (wanted & SETTING_BIT(id)))
            words_add(words, "--%s=%s", option->name, option_format(option, settings, &scratch));
    }
}

void words_free(Words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    *words = (Words){0};
}
