#include "common/settings/importer.h"

#include "common/settings/model_folder.h"
#include "common/settings/properties.h"

#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define SAGEMAKER_PORT "SAGEMAKER_BIND_TO_PORT"

static void note(Importer *importer, const char *format, ...) PRINTF_LIKE(2);

static void note(Importer *importer, const char *format, ...) {
    static const char MORE[] = "and more settings have no effect\n";
    char line[256], *notes = importer->settings->notes;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t used = strlen(notes), room = sizeof importer->settings->notes - used;
    if (strstr(notes, MORE))
        return;
    if (strlen(line) + 1 + sizeof MORE <= room)
        snprintf(notes + used, room, "%s\n", line);
    else
        snprintf(notes + used, room, MORE);
}

/* ---- One alias ---- */

/* Where a target's text is kept, and what gave it. */
typedef struct {
    const char **text;
    SettingOrigin *origin;
    AliasName *name;
} Slot;

static Slot find_slot(Importer *importer, int target) {
    Settings *settings = importer->settings;
    if (target < SETTING_COUNT)
        return (Slot){&importer->texts[target], &settings->origins[target], &settings->aliases[target]};
    Offer *part = target == TARGET_HOST ? &importer->host : &importer->port;
    return (Slot){&part->text, &part->origin, &part->name};
}

static bool give_way(Importer *importer, Offer loser, int target, Error *err) {
    Slot slot = find_slot(importer, target);
    AliasName winner = *slot.name;
    if (!winner.text[0] && *slot.origin == ORIGIN_VARIABLE)
        snprintf(winner.text, sizeof winner.text, "%s", settings_variable((SettingId)target).text);
    else if (!winner.text[0])
        snprintf(winner.text, sizeof winner.text, *slot.origin == ORIGIN_FLAG ? "--%s" : "%s in --config",
                 settings_option((SettingId)target)->name);
    if (loser.origin == ORIGIN_FLAG)
        return error_input(err, "it sets the same thing as %s. Keep one", winner.text);
    note(importer, "%s has no effect: %s overrides it", loser.name.text, winner.text);
    return true;
}

static bool check_value(Importer *importer, int target, const char *text, Error *err) {
    static const Option PORT = {.kind = OPTION_INT, .min = 1, .max = 65535};
    if (target == SETTING_MODEL && strstr(text, "://"))
        return error_input(err, "nothing is downloaded. Copy the model to this host, and give its folder");
    if (target == TARGET_PORT)
        return option_parse(&PORT, text, &(int){0}, err);
    return target == TARGET_HOST ||
           option_parse(settings_option((SettingId)target), text, importer->settings, err);
}

static bool apply(Importer *importer, const Alias *alias, const char *text, SettingOrigin origin,
                  Error *err) {
    AliasName name = alias_name(alias, origin);
    const AliasValue *listed = alias_find_value(alias, text);
    if (listed && !listed->meant)
        return true;
    if (alias->target == TARGET_WARNING) {
        note(importer, "%s has no effect: %s", name.text, alias->advice);
        return true;
    }
    /* The answers are the same without it, and other servers would download it. */
    if (alias->target == SETTING_DRAFT_MODEL && !model_folder_find(text, &(Path){""}, &(Error){0})) {
        note(importer, "%s has no effect: %.100s is not on this host, and nothing is downloaded", name.text,
             text);
        return true;
    }
    if (!listed && alias->advice)
        return error_input(err, "\"%.80s\" is not supported; %s", text, alias->advice);

    Offer offer = {listed ? listed->meant : text, origin, name};
    Slot slot = find_slot(importer, alias->target);
    if (*slot.text)
        return strcmp(*slot.text, offer.text) == 0 || give_way(importer, offer, alias->target, err);
    if (listed && listed->warning)
        note(importer, "%s=%s: %s", name.text, text, listed->warning);
    *slot.text = offer.text;
    *slot.origin = origin;
    *slot.name = name;
    return check_value(importer, alias->target, offer.text, err);
}

/* ---- Flags and variables ---- */

bool importer_add_flag(Importer *importer, const Alias *alias, const char *text, Error *err) {
    const char **given = &importer->flags[alias - ALIASES];
    if (!*text || (*given && strcmp(*given, text) != 0))
        return error_input(err, "%s needs one value", alias_name(alias, ORIGIN_FLAG).text);
    *given = text;
    return true;
}

bool importer_read_flags(Importer *importer, Error *err) {
    for (const Alias *alias = ALIASES; alias->name; alias++) {
        const char *text = importer->flags[alias - ALIASES];
        if (text && !apply(importer, alias, text, ORIGIN_FLAG, err))
            return error_context(err, "%s", alias_name(alias, ORIGIN_FLAG).text);
    }
    return true;
}

bool importer_read_variables(Importer *importer, Error *err) {
    if (!importer->usage->takes_aliases)
        return true;
    for (const Alias *alias = ALIASES; alias->name; alias++) {
        AliasName name = alias_name(alias, ORIGIN_VARIABLE);
        const char *text = getenv(name.text);
        if (text && *text && !apply(importer, alias, text, ORIGIN_VARIABLE, err))
            return error_context(err, "%s", name.text);
    }
    for (char **entry = environ; entry && *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        if (strncmp(*entry, "OPTION_", strlen("OPTION_")) == 0 &&
            !alias_find(*entry, length, ORIGIN_VARIABLE))
            note(importer, "%.*s has no effect: it is unknown", (int)MIN(length, 80), *entry);
    }
    return true;
}

/* ---- serving.properties ---- */

bool importer_is_properties(const char *path, const char *text) {
    const char *suffix = strrchr(path, '.');
    if (suffix && strcasecmp(suffix, ".properties") == 0)
        return true;
    for (const char *at = text; *(at += strspn(at, " \t\r\n")); at += strcspn(at, "\r\n"))
        if (alias_find(at, strcspn(at, " \t=:\r\n"), ORIGIN_FILE))
            return true;
    return false;
}

static bool refuse_key(const char *key, Error *err) {
    Suggestion suggestion = {.name = key, .length = strlen(key)};
    for (const Alias *alias = ALIASES; alias->name; alias++)
        if (alias->source == FROM_DJL)
            suggestion_offer(&suggestion, alias->name);
    if (suggestion.nearest && suggestion.distance <= 3)
        return error_input(err, "unknown key \"%.80s\". Did you mean %s?", key, suggestion.nearest);
    return error_input(err, "unknown key \"%.80s\". Remove it; docs/migrating.md lists the keys", key);
}

/* Fills `found`, by alias. As in Java, the last of a key counts. */
static bool gather(Importer *importer, const char *path, Bytes text, Property *found, Error *err) {
    Lines lines;
    Property property;
    if (!lines_start(text, path, &lines, err))
        return false;
    while (properties_next(&lines, &property, err)) {
        if (!property.key)
            return true;
        const Alias *alias = alias_find(property.key, strlen(property.key), ORIGIN_FILE);
        if (!alias)
            refuse_key(property.key, err);
        else if (!*property.value)
            error_input(err, "%s has no value. Give one, or remove the line", alias->name);
        if (!alias || !*property.value)
            break;
        Property *earlier = &found[alias - ALIASES];
        if (earlier->key && strcmp(earlier->value, property.value) != 0)
            note(importer, "%s on line %d has no effect: line %d overrides it", alias->name, earlier->line,
                 property.line);
        *earlier = property;
    }
    return error_context(err, "%s line %d", path, property.line);
}

static bool has_file(const char *folder, const char *name) {
    Path path;
    Error too_long;
    return path_join(&path, folder, name, &too_long) && file_exists(path.text);
}

/* Takes effect only where nothing else gives the target. */
static void fall_back(Importer *importer, int target, const char *text, const char *name) {
    Slot slot = find_slot(importer, target);
    if (*slot.text)
        return;
    *slot.text = text;
    *slot.origin = ORIGIN_FILE;
    snprintf(slot.name->text, sizeof slot.name->text, "%s", name);
}

static bool apply_properties(Importer *importer, const char *path, Bytes text, Error *err) {
    Property found[MAX_ALIASES] = {0};
    const char *home = importer->home.text;
    if (!realpath(path, importer->properties.text))
        snprintf(importer->properties.text, sizeof importer->properties.text, "%s", path);
    if (!gather(importer, path, text, found, err))
        return false;
    for (const Alias *alias = ALIASES; alias->name; alias++) {
        Property property = found[alias - ALIASES];
        if (!property.key)
            continue;
        if (alias->target == SETTING_MODEL && !importer->texts[SETTING_MODEL] && property.value[0] != '/' &&
            has_file(home, property.value) && path_join(&importer->model, home, property.value, err))
            property.value = importer->model.text;
        if (alias->target == SETTING_DRAFT_MODEL && !importer->texts[SETTING_DRAFT_MODEL] &&
            property.value[0] != '/' && has_file(home, property.value) &&
            path_join(&importer->draft_model, home, property.value, err))
            property.value = importer->draft_model.text;
        if (!apply(importer, alias, property.value, ORIGIN_FILE, err))
            return error_context(err, "%s line %d: %s", path, property.line, alias->name);
    }
    if (has_file(home, "model.py"))
        note(importer, "model.py has no effect: no Python is run, so move that code to the client");
    return true;
}

static bool holds_model(const char *folder) {
    return has_file(folder, "config.json") || has_file(folder, "params.json") ||
           has_file(folder, "adapter_config.json");
}

bool importer_read_properties(Importer *importer, const char *path, Bytes text, Error *err) {
    Path copy;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    snprintf(importer->home.text, sizeof importer->home.text, "%s", dirname(copy.text));
    if (!apply_properties(importer, path, text, err))
        return false;
    if (importer->usage->settings & SETTING_BIT(SETTING_MODEL) && holds_model(importer->home.text))
        fall_back(importer, SETTING_MODEL, importer->home.text, PROPERTIES);
    return true;
}

static bool read_model_folder(Importer *importer, Error *err) {
    const char *model = importer->texts[SETTING_MODEL];
    Path folder, path, resolved;
    Error reported_at_launch;
    if (!model || !model_folder_find(model, &folder, &reported_at_launch) ||
        !has_file(folder.text, PROPERTIES))
        return true;
    if (!path_join(&path, folder.text, PROPERTIES, err))
        return false;
    if (importer->properties.text[0]) {
        if (realpath(path.text, resolved.text) && strcmp(resolved.text, importer->properties.text) != 0)
            note(importer, "the model's " PROPERTIES " has no effect: --config takes its place");
        return true;
    }
    importer->home = folder;
    if (!holds_model(folder.text)) /* then it only says where the model is */
        importer->texts[SETTING_MODEL] = NULL;
    if (!file_read_text(path.text, MIB, &importer->folder_file, err) ||
        !apply_properties(importer, path.text, importer->folder_file, err))
        return false;
    if (!importer->texts[SETTING_MODEL])
        importer->texts[SETTING_MODEL] = model;
    return true;
}

/* ---- The HTTP address ---- */

/* `*used` is false where --http wins. */
static bool weigh_part(Importer *importer, Offer part, bool *used, Error *err) {
    *used = part.text && part.origin > importer->settings->origins[SETTING_HTTP];
    return *used || !part.text || give_way(importer, part, SETTING_HTTP, err) ||
           error_context(err, "%s", part.name.text);
}

static bool settle_address(Importer *importer, bool on_sagemaker, Error *err) {
    const char *given = importer->texts[SETTING_HTTP];
    if (on_sagemaker && !given)
        fall_back(importer, TARGET_HOST, "0.0.0.0", "SageMaker");
    bool has_host, has_port;
    if (!weigh_part(importer, importer->host, &has_host, err) ||
        !weigh_part(importer, importer->port, &has_port, err))
        return false;
    if (!has_host && !has_port)
        return true;
    const char *base = given && strchr(given, ':') ? given : settings_option(SETTING_HTTP)->initial;
    const char *colon = strrchr(base, ':'), *host = has_host ? importer->host.text : base;
    bool needs_brackets = has_host && strchr(host, ':') && host[0] != '[';
    snprintf(importer->address, sizeof importer->address, needs_brackets ? "[%.*s]:%s" : "%.*s:%s",
             (int)(has_host ? strlen(host) : (size_t)(colon - base)), host,
             has_port ? importer->port.text : colon + 1);
    const Offer *shown = has_port ? &importer->port : &importer->host;
    importer->texts[SETTING_HTTP] = importer->address;
    importer->settings->origins[SETTING_HTTP] = shown->origin;
    importer->settings->aliases[SETTING_HTTP] = shown->name;
    return true;
}

bool importer_finish(Importer *importer, Error *err) {
    const char *usual = importer->usage->sagemaker_model;
    if (!importer->usage->takes_aliases)
        return true;
    if (file_exists(usual))
        fall_back(importer, SETTING_MODEL, usual, "SageMaker");
    const char *model = importer->texts[SETTING_MODEL];
    bool on_sagemaker = strcmp(importer->port.name.text, SAGEMAKER_PORT) == 0 ||
                        (model && importer->settings->aliases[SETTING_MODEL].text[0] &&
                         importer->settings->origins[SETTING_MODEL] != ORIGIN_FLAG &&
                         strncmp(model, usual, strlen(usual)) == 0 && strchr("/", model[strlen(usual)]));
    return read_model_folder(importer, err) && settle_address(importer, on_sagemaker, err);
}

void importer_free(Importer *importer) {
    free(importer->folder_file.data);
}
