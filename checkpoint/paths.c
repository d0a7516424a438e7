#include "checkpoint/paths.h"

#include "checkpoint/adapter/lora_config.h"
#include "checkpoint/layouts/folder.h"
#include "checkpoint/layouts/layout.h"
#include "common/archive.h"
#include "common/settings/model_folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_file(const char *path) {
    PathFacts facts = volume_look(path);
    return !facts.failure && facts.kind != PATH_FOLDER;
}

/* Half an adapter counts, so that it is refused and not overlooked. */
static bool holds_adapter(const char *folder) {
    return folder_has(folder, LORA_CONFIG_FILE) || folder_has(folder, "adapter_model.safetensors") ||
           folder_has(folder, "adapter_model.bin");
}

static bool is_adapter_alone(const char *folder) {
    return holds_adapter(folder) && !layout_finds_weights(folder);
}

/* Some commands need only a config, or only a tokenizer. */
static bool holds_some_of_a_model(const char *folder) {
    return folder_has(folder, "*.json") || folder_has(folder, "tokenizer.*") || layout_finds_weights(folder);
}

static bool is_base(const char *candidate, const char *revision, Path *out) {
    Error ignored;
    return model_folder_find_revision(candidate, revision, out, &ignored) && !is_adapter_alone(out->text) &&
           (layout_finds_weights(out->text) || folder_has(out->text, "config.json"));
}

/* Where deploy/fetch-model.sh puts a model's main revision. */
static bool find_fetched(const char *name, Path *out) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    Error ignored;
    if (cache && *cache)
        return folder_path(out, cache, &ignored, "llm-cluster/models/%s", name);
    return home && folder_path(out, home, &ignored, ".cache/llm-cluster/models/%s", name);
}

/* PEFT takes a relative path from the working folder. That has often changed since the training. */
static bool find_named_base(const char *folder, const LoraConfig *config, Path *out, Error *err) {
    const char *name = config->base, *revision = config->revision[0] ? config->revision : MAIN_REVISION;
    if (!name[0])
        return error_input(err, "%s names no base model. Give that as the model, with --adapter %s",
                           config->path.text, folder);
    Path near, fetched;
    bool is_main = strcmp(revision, MAIN_REVISION) == 0, is_relative = name[0] != '/';
    if (is_base(name, revision, out) ||
        (is_relative && path_join(&near, folder, name, err) && is_base(near.text, revision, out)) ||
        (is_relative && is_main && find_fetched(name, &fetched) && is_base(fetched.text, revision, out)))
        return true;
    return error_input(err,
                       "%s names the base model %s%s%s, which is neither a folder here nor in a local cache. "
                       "Fetch it, or give its folder as the model, with --adapter %s",
                       config->path.text, stored_text(name, strlen(name)).text,
                       is_main ? "" : " at revision ",
                       is_main ? "" : stored_text(revision, strlen(revision)).text, folder);
}

static bool find_base(const char *folder, Path *out, Error *err) {
    LoraConfig config;
    bool ok = lora_config_read(folder, &config, err) && find_named_base(folder, &config, out, err);
    lora_config_free(&config);
    return ok;
}

static bool find_given(const char *adapter, Path *out, Error *err) {
    if (is_file(adapter))
        return archive_check_file(adapter, err) &&
               error_input(err, "--adapter %s is a file. Give the folder that holds " LORA_CONFIG_FILE,
                           adapter);
    Error why;
    if (!model_folder_find(adapter, out, &why))
        return error_input(
            err,
            "--adapter %.512s is neither a folder nor in the Hugging Face cache. Give the folder "
            "that holds " LORA_CONFIG_FILE,
            adapter);
    return holds_adapter(out->text) ||
           (archive_check_folder(out->text, err) &&
            error_input(err, "--adapter %s has no " LORA_CONFIG_FILE ". Give the folder that PEFT saved",
                        adapter));
}

bool model_paths_find(const char *model, const char *adapter, ModelPaths *out, Error *err) {
    *out = (ModelPaths){0};
    bool is_off = strcasecmp(adapter, ADAPTER_OFF) == 0;
    if (!model_folder_find(model, &out->base, err) ||
        (adapter[0] && !is_off && !find_given(adapter, &out->adapter, err)))
        return false;
    Path folder = out->base;
    if (is_file(folder.text))
        *strrchr(folder.text, '/') = '\0';
    if (!adapter[0] && holds_adapter(folder.text))
        out->adapter = folder;
    if (!is_adapter_alone(out->base.text))
        return holds_some_of_a_model(out->base.text) || archive_check_folder(out->base.text, err);
    if (!is_off && strcmp(out->adapter.text, folder.text) != 0)
        return error_input(err, "%s is an adapter too, and only one can be merged. Give a base model", model);
    return find_base(folder.text, &out->base, err);
}

const char *model_paths_name(const ModelPaths *paths) {
    return paths->adapter.text[0] ? paths->adapter.text : paths->base.text;
}

/* Hidden files, such as a mount point's marker, are no part of a model. */
static bool is_lacking(const char *path) {
    PathFacts facts = volume_look(path);
    return facts.kind == PATH_FOLDER ? !folder_has(path, "*") : facts.failure == ENOENT;
}

Lack model_paths_lack(const ModelPaths *paths) {
    return (Lack){is_lacking(paths->base.text), paths->adapter.text[0] && is_lacking(paths->adapter.text)};
}
