#include "common/settings/read.h"

#include "common/lines.h"
#include "common/log.h"
#include "common/settings/importer.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { PREFIX_LENGTH = sizeof VARIABLE_PREFIX - 1, MAX_OWN_OPTIONS = 32, NOT_FOUND = -1 };

/* The text that wins for each setting is found first and parsed last, so that a value which is overridden,
 * or which is meant for another program, cannot fail. */
typedef struct {
    const Usage *usage;
    Settings *settings;
    void *options;
    const char *texts[SETTING_COUNT];
    int file_lines[SETTING_COUNT];
    bool option_given[MAX_OWN_OPTIONS];
    Importer importer;
} Reader;

/* ---- Names ---- */

static bool takes(const Usage *usage, SettingId id) {
    return (usage->settings | usage->without_model | SETTINGS_OF_ALL) & SETTING_BIT(id);
}

/* What `usage` takes once it is known whether there is a model. */
static bool honours(const Usage *usage, const Settings *settings, SettingId id) {
    bool lacks_model = usage->without_model && settings->origins[SETTING_MODEL] == ORIGIN_DEFAULT;
    return ((lacks_model ? usage->without_model : usage->settings) | SETTINGS_OF_ALL) & SETTING_BIT(id);
}

static int find_setting(const char *name, size_t length) {
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (option_is_named(settings_option(id), name, length))
            return (int)id;
    return NOT_FOUND;
}

static const Option *find_flag(const Usage *usage, const char *name, size_t length) {
    for (size_t i = 0; i < usage->option_count; i++)
        if (option_is_named(&usage->options[i], name, length))
            return &usage->options[i];
    int id = find_setting(name, length);
    return id == NOT_FOUND ? NULL : settings_option((SettingId)id);
}

static Suggestion suggest_setting(const char *name, size_t length) {
    Suggestion suggestion = {.name = name, .length = length};
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        suggestion_offer(&suggestion, settings_option(id)->name);
    return suggestion;
}

static bool gives_setting(const char *entry) {
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        VariableName name = settings_variable_of(settings_option(id)->name);
        if (strncmp(entry, name.text, strlen(name.text)) == 0 && entry[strlen(name.text)] == '=')
            return true;
    }
    return false;
}

/* The setting that a variable misspells, or NULL. Other software has variables that start with LLM_ too, so
 * only near misses count. */
static const char *find_misspelt(const char *entry) {
    if (strncmp(entry, VARIABLE_PREFIX, PREFIX_LENGTH) != 0 || gives_setting(entry))
        return NULL;
    Suggestion suggestion = suggest_setting(entry + PREFIX_LENGTH, strcspn(entry, "=") - PREFIX_LENGTH);
    return suggestion.distance <= 2 ? suggestion.nearest : NULL;
}

bool settings_is_variable(const char *entry) {
    const Alias *alias = alias_find(entry, strcspn(entry, "="), ORIGIN_VARIABLE);
    return gives_setting(entry) || find_misspelt(entry) || (alias && alias->target == SETTING_API_KEY);
}

/* ---- Flags ---- */

static const char *skip_dashes(const char *flag) {
    return flag + strspn(flag, "-");
}

static bool refuse_flag(const Usage *usage, const char *flag, Error *err) {
    const char *name = skip_dashes(flag);
    Suggestion suggestion = {.name = name, .length = strcspn(name, "=")};
    for (size_t i = 0; i < usage->option_count; i++)
        suggestion_offer(&suggestion, usage->options[i].name);
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        if (takes(usage, id)) {
            suggestion_offer(&suggestion, settings_option(id)->letter);
            suggestion_offer(&suggestion, settings_option(id)->name);
        }
    }
    AliasName aliases[MAX_ALIASES];
    for (size_t i = 0; usage->takes_aliases && ALIASES[i].name; i++) {
        aliases[i] = alias_name(&ALIASES[i], ORIGIN_FLAG);
        if (aliases[i].text[0])
            suggestion_offer(&suggestion, skip_dashes(aliases[i].text));
    }
    int shown = (int)MIN(strcspn(flag, "="), 80);
    if (suggestion.nearest)
        return error_input(err, "unknown flag %.*s. Did you mean %s%s?", shown, flag,
                           suggestion.nearest[1] ? "--" : "-", suggestion.nearest);
    return error_input(err, "unknown flag %.*s. See `%s --help`", shown, flag, usage->name);
}

static bool refuse_repeat(const Option *option, Error *err) {
    return error_input(err, "--%s is given twice. Keep one", option->name);
}

static bool give_setting(Reader *reader, SettingId id, const char *text, Error *err) {
    const Option *option = settings_option(id);
    if (!takes(reader->usage, id))
        return error_input(err, "--%s does not apply to %s. See `%s --help`", option->name,
                           reader->usage->name, reader->usage->name);
    if (reader->texts[id] && (option->secret || strcmp(reader->texts[id], text) != 0))
        return refuse_repeat(option, err);
    reader->texts[id] = text;
    reader->settings->origins[id] = ORIGIN_FLAG;
    return true;
}

static bool give_flag(Reader *reader, const Option *option, const char *text, Error *err) {
    int id = find_setting(option->name, strlen(option->name));
    if (id != NOT_FOUND)
        return give_setting(reader, (SettingId)id, text, err);
    bool *given = &reader->option_given[option - reader->usage->options];
    if (*given && option->kind != OPTION_LIST)
        return refuse_repeat(option, err);
    *given = true;
    option_mark_given(option, reader->options);
    return option_parse(option, text, reader->options, err) || error_context(err, "--%s", option->name);
}

static const Option *find_positional(const Usage *usage) {
    for (size_t i = 0; i < usage->option_count; i++)
        if (usage->options[i].positional)
            return &usage->options[i];
    return NULL;
}

static bool give_argument(Reader *reader, const char *argument, Error *err) {
    const Option *second = find_positional(reader->usage);
    bool model_is_due = takes(reader->usage, SETTING_MODEL) && !reader->texts[SETTING_MODEL];
    if (second && !model_is_due && !reader->option_given[second - reader->usage->options])
        return give_flag(reader, second, argument, err);
    if (!model_is_due)
        return error_input(
            err, "unexpected argument \"%.200s\". Quote a value that has spaces, or see `%s --help`",
            argument, reader->usage->name);
    return give_setting(reader, SETTING_MODEL, argument, err);
}

static bool read_alias_flag(Reader *reader, int argc, char **argv, int *at, Error *err) {
    const char *flag = argv[*at], *name = skip_dashes(flag);
    size_t length = strcspn(name, "=");
    const Alias *alias = reader->usage->takes_aliases ? alias_find(name, length, ORIGIN_FLAG) : NULL;
    if (!alias)
        return refuse_flag(reader->usage, flag, err);
    const char *text = name[length] == '=' ? name + length + 1 : alias->is_switch ? "true" : NULL;
    if (!text)
        text = ++*at < argc && strncmp(argv[*at], "--", 2) != 0 ? argv[*at] : "";
    return importer_add_flag(&reader->importer, alias, text, err);
}

/* TGI has a flag of the same name as ours, whose values are numbers. */
static bool is_tgis_speculate(const Usage *usage, const char *flag, const char *next) {
    const char *name = skip_dashes(flag);
    size_t length = strcspn(name, "=");
    const Alias *alias = usage->takes_aliases ? alias_find(name, length, ORIGIN_FLAG) : NULL;
    return alias && alias->target == SETTING_SPECULATE &&
           alias_find_value(alias, name[length] == '=' ? name + length + 1 : next);
}

/* Takes the flag at argv[*at] and its value, leaving `*at` on the last word used. */
static bool read_flag(Reader *reader, int argc, char **argv, int *at, Error *err) {
    const char *flag = argv[*at], *name = skip_dashes(flag);
    size_t length = strcspn(name, "=");
    const Option *option = find_flag(reader->usage, name, length);
    if (!option)
        return read_alias_flag(reader, argc, argv, at, err);
    if (name[length] == '=')
        return give_flag(reader, option, name + length + 1, err);
    if (option->kind == OPTION_SWITCH)
        return give_flag(reader, option, "true", err);

    const char *value = ++*at < argc ? argv[*at] : NULL;
    if (!value || (strncmp(value, "--", 2) == 0 && find_flag(reader->usage, value + 2, strlen(value + 2))))
        return error_input(err, "--%s needs a value: --%s %s", option->name, option->name,
                           option->placeholder);
    return give_flag(reader, option, value, err);
}

static bool read_flags(Reader *reader, int argc, char **argv, Error *err) {
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            reader->settings->help = true;
            return true;
        }
        bool ok;
        if (argv[at][0] != '-')
            ok = give_argument(reader, argv[at], err);
        else if (is_tgis_speculate(reader->usage, argv[at], at + 1 < argc ? argv[at + 1] : ""))
            ok = read_alias_flag(reader, argc, argv, &at, err);
        else
            ok = read_flag(reader, argc, argv, &at, err);
        if (!ok)
            return false;
    }
    return true;
}

/* ---- Variables and the file ---- */

static void offer_text(Reader *reader, SettingId id, const char *text, SettingOrigin origin) {
    if (text && *text && !reader->texts[id]) {
        reader->texts[id] = text;
        reader->settings->origins[id] = origin;
    }
}

/* Drops the quotes around a value and a comment after it. NULL if the quotes don't enclose it all. */
static char *bare_value(char *value) {
    if (*value == '"' || *value == '\'') {
        char *close = strchr(value + 1, *value);
        if (!close)
            return NULL;
        *close = '\0';
        const char *rest = line_trim(close + 1);
        return *rest == '\0' || *rest == '#' ? value + 1 : NULL;
    }
    for (char *at = value; *at; at++) {
        if (*at == '#' && (at == value || isblank((unsigned char)at[-1]))) {
            *at = '\0';
            break;
        }
    }
    return line_trim(value);
}

static bool refuse_key(const char *key, Error *err) {
    const char *nearest = suggest_setting(key, strlen(key)).nearest;
    if (nearest)
        return error_input(err, "unknown key \"%.80s\". Did you mean %s?", key, nearest);
    return error_input(err, "unknown key \"%.80s\". The keys are the settings that --help lists", key);
}

static bool read_file_line(Reader *reader, char *line, int number, Error *err) {
    char *separator = strpbrk(line, "=:");
    if (!separator)
        return error_input(err, "\"%.80s\" is not of the form key = value", line);
    *separator = '\0';
    const char *key = skip_dashes(line_trim(line));
    if (strncasecmp(key, VARIABLE_PREFIX, PREFIX_LENGTH) == 0)
        key += PREFIX_LENGTH;
    int id = find_setting(key, strlen(key));
    if (id == NOT_FOUND)
        return refuse_key(key, err);
    if (id == SETTING_CONFIG)
        return error_input(err, "one settings file cannot name another");
    if (reader->file_lines[id])
        return error_input(err, "%s is set on line %d too. Keep one", key, reader->file_lines[id]);
    const char *value = bare_value(line_trim(separator + 1));
    if (!value)
        return error_input(err, "the quotes must enclose the whole value of %s", key);
    if (!*value)
        return error_input(err, "%s has no value. Give one, or remove the line", key);
    reader->file_lines[id] = number;
    offer_text(reader, (SettingId)id, value, ORIGIN_FILE);
    return true;
}

/* The caller frees `text`, into which the reader then points. */
static bool read_file(Reader *reader, const char *path, Bytes *text, Error *err) {
    Lines lines;
    if (!file_read_text(path, MIB, text, err) || !lines_start(*text, path, &lines, err))
        return false;
    if (importer_is_properties(path, text->data))
        return importer_read_properties(&reader->importer, path, *text, err);
    for (char *line; (line = lines_next(&lines));)
        if (*line != '#' && *line != ';' && !read_file_line(reader, line, lines.number, err))
            return error_context(err, "%s line %d", path, lines.number);
    return true;
}

/* ---- Values ---- */

/* Any user of the host can read a command line. */
static void wipe_secret_flags(const Reader *reader) {
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (settings_option(id)->secret && reader->settings->origins[id] == ORIGIN_FLAG)
            explicit_bzero((char *)reader->texts[id], strlen(reader->texts[id]));
}

static bool parse_setting(const Reader *reader, SettingId id, Error *err) {
    const Option *option = settings_option(id);
    bool is_used = honours(reader->usage, reader->settings, id);
    if (!is_used && reader->settings->origins[id] == ORIGIN_FLAG)
        return error_input(err, "--%s does not apply to %s %s a model. See `%s --help`", option->name,
                           reader->usage->name, reader->texts[SETTING_MODEL] ? "with" : "without",
                           reader->usage->name);
    const char *text = reader->texts[id] && is_used ? reader->texts[id] : option->initial;
    if (!text || option_parse(option, text, reader->settings, err))
        return true;
    if (reader->settings->aliases[id].text[0])
        return error_context(err, "%s", reader->settings->aliases[id].text);
    switch (reader->settings->origins[id]) {
    case ORIGIN_VARIABLE: return error_context(err, "%s", settings_variable_of(option->name).text);
    case ORIGIN_FILE:
        return error_context(err, "%s line %d: %s", reader->texts[SETTING_CONFIG], reader->file_lines[id],
                             option->name);
    default: return error_context(err, "--%s", option->name);
    }
}

bool settings_read(const Usage *usage, int argc, char **argv, Settings *out, void *options, Error *err) {
    assert(usage->option_count <= MAX_OWN_OPTIONS);
    memset(out, 0, sizeof *out); /* padding too, since the bytes are sent to other ranks */
    for (size_t i = 0; i < usage->option_count; i++)
        if (usage->options[i].initial &&
            !option_parse(&usage->options[i], usage->options[i].initial, options, err))
            return false;

    Reader reader = {.usage = usage, .settings = out, .options = options};
    reader.importer = (Importer){.usage = usage, .settings = out, .texts = reader.texts};
    if (!read_flags(&reader, argc, argv, err))
        return false;
    if (out->help)
        return true;
    if (!importer_read_flags(&reader.importer, err))
        return false;
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        offer_text(&reader, id, getenv(settings_variable_of(settings_option(id)->name).text),
                   ORIGIN_VARIABLE);

    Bytes file = {0};
    bool ok = importer_read_variables(&reader.importer, err) && parse_setting(&reader, SETTING_CONFIG, err) &&
              (!out->config[0] || read_file(&reader, out->config, &file, err)) &&
              importer_finish(&reader.importer, err);
    for (SettingId id = 0; ok && id < SETTING_COUNT; id++)
        ok = parse_setting(&reader, id, err);
    free(file.data);
    importer_free(&reader.importer);
    wipe_secret_flags(&reader);
    if (ok && honours(usage, out, SETTING_MODEL) && !out->model[0])
        return error_input(err, "no model is given. Name its folder: `%s /models/NAME`, --model or LLM_MODEL",
                           usage->name);
    if (ok && out->draft_model[0] && out->speculate == SPECULATE_OFF)
        return error_input(err, "--draft-model has no use with --speculate off. Leave out one of them");
    return ok;
}

/* ---- Telling the user ---- */

int settings_print_help(const Usage *usage) {
    const Option *second = find_positional(usage);
    printf("Usage: %s%s%s%s [FLAG]...\n\n%s\n", usage->name,
           usage->without_model          ? " [MODEL]"
           : takes(usage, SETTING_MODEL) ? " MODEL"
                                         : "",
           second ? " " : "", second ? second->placeholder : "", usage->summary);
    if (usage->option_count > 0)
        printf("\nOptions:\n");
    for (size_t i = 0; i < usage->option_count; i++)
        option_print_help(&usage->options[i], stdout);
    printf(
        "\nSettings (--some-name is also the variable LLM_SOME_NAME, and the key some-name in --config):\n");
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (takes(usage, id))
            option_print_help(settings_option(id), stdout);
    printf("\nExample:\n  %s\n", usage->example);
    return 0;
}

typedef struct {
    char text[1800];
} List;

/* Appends "name=value (origin)", or "name (origin)" where `value` is NULL. */
static void list_setting(List *list, const Settings *settings, SettingId id, const char *value) {
    const char *name = settings_option(id)->name;
    VariableName variable = settings_variable_of(name);
    const char *origins[] = {[ORIGIN_DEFAULT] = "default",
                             [ORIGIN_FILE] = "file",
                             [ORIGIN_VARIABLE] = variable.text,
                             [ORIGIN_FLAG] = "flag"};
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s%s%.300s (%s)", used ? ", " : "", name,
             value ? "=" : "", value ? value : "",
             settings->aliases[id].text[0] ? settings->aliases[id].text : origins[settings->origins[id]]);
}

void settings_warn(const Usage *usage, const Settings *settings) {
    List unused = {{0}};
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (!honours(usage, settings, id) && settings->origins[id] != ORIGIN_DEFAULT)
            list_setting(&unused, settings, id, NULL);
    if (unused.text[0])
        log_line("warning: %s does not use %s", usage->name, unused.text);
    for (const char *note = settings->notes; *note; note += strcspn(note, "\n") + 1)
        log_line("warning: %.*s", (int)strcspn(note, "\n"), note);
    for (char **entry = environ; *entry; entry++) {
        const char *meant = find_misspelt(*entry);
        if (meant)
            log_line("warning: %.*s is not a setting. Did you mean %s?", (int)strcspn(*entry, "="), *entry,
                     settings_variable_of(meant).text);
    }
}

void settings_log(const Usage *usage, const Settings *settings) {
    List in_force = {{0}};
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        const Option *option = settings_option(id);
        OptionScratch scratch;
        if (honours(usage, settings, id) && (option->initial || settings->origins[id] != ORIGIN_DEFAULT))
            list_setting(&in_force, settings, id,
                         option->secret ? NULL : option_format(option, settings, &scratch));
    }
    if (!settings->quiet)
        log_line("settings: %s", in_force.text);
    settings_warn(usage, settings);
}
