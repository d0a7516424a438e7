#include "common/settings/option.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SIZE_UNITS "KMGT"

enum { MAX_NAME = 64, HELP_COLUMN = 26 };

static const Choice SWITCH_WORDS[] = {{"true", 1}, {"false", 0}, {"yes", 1}, {"no", 0}, {"on", 1},
                                      {"off", 0},  {"1", 1},     {"0", 0},   {NULL, 0}};

static const Choice *choice_named(const Choice *choices, const char *name) {
    for (; choices->name; choices++)
        if (strcasecmp(choices->name, name) == 0)
            return choices;
    return NULL;
}

static const Choice *choice_of(const Choice *choices, int value) {
    while (choices->value != value)
        choices++;
    return choices;
}

typedef struct {
    char text[160];
} ChoiceList;

/* "auto, fp32, fp16": the values that are built, without their other spellings. */
static ChoiceList list_choices(const Choice *choices) {
    ChoiceList list = {{0}};
    for (const Choice *choice = choices; choice->name; choice++) {
        size_t used = strlen(list.text);
        if (choice_of(choices, choice->value) == choice)
            snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", choice->name);
    }
    return list;
}

static bool parse_choice(const Choice *choices, const char *text, int *out, Error *err) {
    const Choice *choice = choice_named(choices, text);
    if (!choice)
        return error_input(err, "\"%.80s\" is unknown. Use one of: %s", text, list_choices(choices).text);
    *out = choice->value;
    return true;
}

static bool parse_switch(const char *text, bool *out, Error *err) {
    int value;
    if (!parse_choice(SWITCH_WORDS, text, &value, err))
        return false;
    *out = value;
    return true;
}

static bool parse_int(const Option *option, const char *text, int *out, Error *err) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < option->min || value > option->max)
        return error_input(err, "\"%.80s\" is not a whole number from %d to %d", text, option->min,
                           option->max);
    *out = (int)value;
    return true;
}

static bool parse_float(const Option *option, const char *text, float *out, Error *err) {
    char *end;
    float value = strtof(text, &end);
    if (end == text || *end || !isfinite(value))
        return error_input(err, "\"%.80s\" is not a number such as 2 or 0.5", text);
    if (option->min < option->max && (value <= (float)option->min || value > (float)option->max))
        return error_input(err, "%g must be above %d and at most %d", value, option->min, option->max);
    *out = value;
    return true;
}

static bool parse_uint64(const char *text, OptionalUint64 *out, Error *err) {
    errno = 0;
    uint64_t value = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, DIGITS)] || errno)
        return error_input(err, "\"%.80s\" is not a whole number from 0 to %" PRIu64, text, UINT64_MAX);
    *out = (OptionalUint64){.given = true, .value = value};
    return true;
}

/* A bare number is refused: some people mean bytes by it, and some gigabytes. */
static bool parse_size(const char *text, uint64_t *out, Error *err) {
    char *unit;
    double value = strtod(text, &unit);
    bool is_decimal = unit != text && unit == text + strspn(text, DIGITS ".");
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(SIZE_UNITS, toupper((unsigned char)*unit)) : NULL;
    if (prefix)
        value = ldexp(value, 10 * (int)(prefix - SIZE_UNITS + 1));
    const char *rest = prefix ? unit + 1 : unit;
    bool has_unit = strcasecmp(rest, "B") == 0 ||
                    (prefix && (!*rest || strcasecmp(rest, "i") == 0 || strcasecmp(rest, "iB") == 0));
    if (!is_decimal || !has_unit || value < 1 || value > 0x1p60)
        return error_input(err, "\"%.80s\" is not a size with a unit, such as 512M or 24G", text);
    *out = (uint64_t)value;
    return true;
}

static bool copy_text(const char *text, char *out, size_t size, Error *err) {
    size_t length = strlen(text);
    if (length == 0)
        return error_input(err, "the value is empty");
    if (length >= size)
        return error_input(err, "the value is longer than the limit of %zu bytes", size - 1);
    memcpy(out, text, length + 1);
    return true;
}

static bool append_text(const char *text, OptionList *list, Error *err) {
    if (list->count == COUNT_OF(list->items))
        return error_input(err, "there are more than the limit of %zu", COUNT_OF(list->items));
    list->items[list->count++] = text;
    return true;
}

bool option_parse(const Option *option, const char *text, void *values, Error *err) {
    void *field = (char *)values + option->offset;
    switch (option->kind) {
    case OPTION_SWITCH: return parse_switch(text, field, err);
    case OPTION_INT: return parse_int(option, text, field, err);
    case OPTION_FLOAT: return parse_float(option, text, field, err);
    case OPTION_SIZE: return parse_size(text, field, err);
    case OPTION_CHOICE: return parse_choice(option->choices, text, field, err);
    case OPTION_TEXT: return copy_text(text, field, option->size, err);
    case OPTION_UINT64: return parse_uint64(text, field, err);
    case OPTION_LIST: return append_text(text, field, err);
    case OPTION_BORROWED: *(const char **)field = text; break;
    }
    return true;
}

static void format_size(uint64_t bytes, OptionScratch *out) {
    const char *unit = "B" SIZE_UNITS;
    for (; unit[1] && bytes > 0 && bytes % KIB == 0; unit++)
        bytes /= KIB;
    snprintf(out->text, sizeof out->text, "%" PRIu64 "%c", bytes, *unit);
}

const char *option_format(const Option *option, const void *values, OptionScratch *scratch) {
    const void *field = (const char *)values + option->offset;
    switch (option->kind) {
    case OPTION_SWITCH: return choice_of(SWITCH_WORDS, *(const bool *)field)->name;
    case OPTION_CHOICE: return choice_of(option->choices, *(const int *)field)->name;
    case OPTION_INT: snprintf(scratch->text, sizeof scratch->text, "%d", *(const int *)field); break;
    case OPTION_FLOAT: snprintf(scratch->text, sizeof scratch->text, "%.7g", *(const float *)field); break;
    case OPTION_SIZE: format_size(*(const uint64_t *)field, scratch); break;
    default: return field;
    }
    return scratch->text;
}

static int fold(char letter) {
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

static size_t common_prefix(const char *known, const char *name, size_t length) {
    size_t same = 0;
    while (same < length && known[same] && known[same] == fold(name[same]))
        same++;
    return same;
}

static bool spells(const char *known, const char *name, size_t length) {
    return known && strlen(known) == length && common_prefix(known, name, length) == length;
}

bool option_is_named(const Option *option, const char *name, size_t length) {
    return spells(option->name, name, length) || spells(option->letter, name, length);
}

void option_print_help(const Option *option, FILE *out) {
    int width = option->letter ? fprintf(out, "  -%s, ", option->letter) : fprintf(out, "  ");
    width += fprintf(out, "--%s %s", option->name, option->placeholder ? option->placeholder : "");
    fprintf(out, "%*s%s", MAX(HELP_COLUMN - width, 1), "", option->help);
    if (option->choices)
        fprintf(out, ": %s", list_choices(option->choices).text);
    if (option->initial)
        fprintf(out, " (default: %s)", option->initial);
    fputc('\n', out);
}

/* Levenshtein's, keeping one row. `length` is at most MAX_NAME. */
static size_t edit_distance(const char *known, const char *name, size_t length) {
    size_t row[MAX_NAME + 1];
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replace = diagonal + (fold(*known) != fold(name[i - 1]));
            diagonal = row[i];
            row[i] = MIN(replace, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

void suggestion_offer(Suggestion *suggestion, const char *candidate) {
    const char *name = suggestion->name;
    size_t length = suggestion->length;
    if (!candidate || length > MAX_NAME)
        return;
    bool abbreviates = length >= 3 && common_prefix(candidate, name, length) == length;
    size_t distance = abbreviates ? 1 : edit_distance(candidate, name, length);
    bool is_near = 2 * distance <= MAX(length, strlen(candidate));
    if (is_near && (!suggestion->nearest || distance < suggestion->distance)) {
        suggestion->nearest = candidate;
        suggestion->distance = distance;
    }
}
