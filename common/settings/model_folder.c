#include "common/settings/model_folder.h"

#include "common/gguf_file.h"

#include "common/archive.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum { MAX_HUB_NAME = 200 };

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool make_absolute(const char *folder, Path *out, Error *err) {
    if (!realpath(folder, out->text))
        return error_input(err, "cannot open the model folder %s: %s", folder, strerror(errno));
    return true;
}

/* The file itself may be a link, as in the Hugging Face cache, and a split model's parts lie beside the link.
 */
static bool make_file_absolute(const char *file, Path *out, Error *err) {
    Path copy, folder;
    snprintf(copy.text, sizeof copy.text, "%s", file);
    const char *slash = strrchr(file, '/');
    return make_absolute(dirname(copy.text), &folder, err) &&
           path_join(out, folder.text, slash ? slash + 1 : file, err);
}

/* "name" or "org/name". */
static bool is_hub_name(const char *model) {
    size_t length = strlen(model);
    return length > 0 && length <= MAX_HUB_NAME && strspn(model, ALPHANUMERIC "-_./") == length &&
           strchr(ALPHANUMERIC, model[0]) && model[length - 1] != '/' &&
           strchr(model, '/') == strrchr(model, '/');
}

/* Looks where huggingface_hub does, in the same order. */
static bool find_cache(Path *out, Error *err) {
    static const struct {
        const char *variable, *below;
    } PLACES[] = {
        {"HF_HUB_CACHE", ""},
        {"HUGGINGFACE_HUB_CACHE", ""},
        {"HF_HOME", "hub"},
        {"XDG_CACHE_HOME", "huggingface/hub"},
        {"HOME", ".cache/huggingface/hub"},
    };
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        const char *folder = getenv(PLACES[i].variable);
        if (folder && *folder)
            return path_join(out, folder, PLACES[i].below, err);
    }
    return error_input(err, "it is not a folder, and neither HF_HOME nor HOME says where the Hugging Face "
                            "cache is. Give the folder that holds config.json");
}

/* `entry` is the cache's folder for one model, in which snapshots/ has a folder for each commit, and refs/ a
 * file that names one for each branch or tag. */
static bool find_snapshot(const char *entry, const char *revision, Path *out, Error *err) {
    Path references, reference, snapshots, snapshot;
    if (!path_join(&references, entry, "refs", err) ||
        !path_join(&reference, references.text, revision, err) ||
        !path_join(&snapshots, entry, "snapshots", err) ||
        !path_join(&snapshot, snapshots.text, revision, err))
        return false;
    if (strcmp(revision, MAIN_REVISION) != 0 && is_folder(snapshot.text))
        return make_absolute(snapshot.text, out, err);
    if (!file_exists(reference.text))
        return error_input(err, "the cache has no %s revision. Give one of the folders in %s", revision,
                           snapshots.text);
    Bytes commit;
    if (!file_read_text(reference.text, KIB, &commit, err))
        return false;
    commit.data[strspn(commit.data, ALPHANUMERIC)] = '\0';
    bool ok = path_join(&snapshot, snapshots.text, commit.data, err);
    if (ok && (!commit.data[0] || !is_folder(snapshot.text)))
        ok =
            error_input(err, "%s names a snapshot that is missing. Download the model again", reference.text);
    free(commit.data);
    return ok && make_absolute(snapshot.text, out, err);
}

static bool find_in_cache(const char *model, const char *revision, Path *out, Error *err) {
    char name[MAX_HUB_NAME + sizeof "models----"];
    const char *slash = strchr(model, '/');
    if (slash)
        snprintf(name, sizeof name, "models--%.*s--%s", (int)(slash - model), model, slash + 1);
    else
        snprintf(name, sizeof name, "models--%s", model);

    Path cache, entry;
    if (!find_cache(&cache, err) || !path_join(&entry, cache.text, name, err))
        return false;
    if (!is_folder(entry.text))
        return error_input(err,
                           "there is no such folder, and it is not in the Hugging Face cache at %s. Check "
                           "the path, or fetch it first with `hf download %s`",
                           cache.text, model);
    return find_snapshot(entry.text, revision, out, err);
}

bool model_folder_find(const char *model, Path *out, Error *err) {
    return model_folder_find_revision(model, MAIN_REVISION, out, err);
}

bool model_folder_find_revision(const char *model, const char *revision, Path *out, Error *err) {
    struct stat status;
    if (stat(model, &status) == 0) {
        if (S_ISDIR(status.st_mode))
            return make_absolute(model, out, err);
        if (file_is_gguf(model))
            return make_file_absolute(model, out, err);
        return archive_check_file(model, err) &&
               error_input(err, "model %s is a file. Give the folder that holds config.json, or a GGUF file",
                           model);
    }
    int cause = errno;
    if (file_is_gguf(model))
        return error_input(err, "cannot open the model %.512s: %s", model, strerror(cause));
    if (cause != ENOENT || !is_hub_name(model))
        return error_input(err,
                           "cannot open the model folder %.512s: %s. Give the folder that holds config.json",
                           model, strerror(cause));
    return find_in_cache(model, revision, out, err) || error_context(err, "model %s", model);
}
