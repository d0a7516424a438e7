#include "gguf/find.h"

#include "common/gguf_file.h"
#include "common/volume.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

enum {
    NUMBER_LENGTH = 5,
    PART_FROM_END = sizeof "00001-of-00003.gguf" - 1,
    COUNT_FROM_END = sizeof "00003.gguf" - 1,
};

/* An image encoder, a draft head, the quantizer's statistics and an adapter may lie beside a model. */
static const char *const COMPANIONS[] = {"*mmproj*", "mtp-*", "imatrix*", "adapter_model.*"};

/* Files by which the other layouts are known. A converter often leaves its output among them. */
static const char *const OTHER_WEIGHTS[] = {
    "*.safetensors", "*.index.json", "pytorch_model*.bin", "*.pth",  "*.pt", "ds_inference_config.json",
    "shards.json",   "mp_rank_*",    "latest_checkpoint*", "latest",
};

/* Some publishers cut a large file at any byte, and these are the names of the first piece. */
static const char *const FIRST_PIECES[] = {"*.gguf.part1of*", "*.gguf-split-a"};

static bool matches_any(const char *name, const char *const *patterns, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, FNM_PERIOD) == 0)
            return true;
    return false;
}

int gguf_named_parts(const char *path) {
    if (fnmatch("*-" DIGITS "-of-" DIGITS ".gguf", path, 0) != 0)
        return 0;
    return (int)strtol(path + strlen(path) - COUNT_FROM_END, NULL, 10);
}

Path gguf_part_path(const char *path, int part) {
    Path out;
    snprintf(out.text, sizeof out.text, "%s", path);
    if (gguf_named_parts(out.text) > 0) {
        char number[16];
        snprintf(number, sizeof number, "%05d", part + 1);
        memcpy(out.text + strlen(out.text) - PART_FROM_END, number, NUMBER_LENGTH);
    }
    return out;
}

/* Keeps the two names that sort first, so that a message does not depend on the order of a folder. */
static void keep_first_two(Path kept[2], const Path *name) {
    if (!kept[0].text[0] || strcmp(name->text, kept[0].text) < 0) {
        kept[1] = kept[0];
        kept[0] = *name;
    } else if (strcmp(name->text, kept[0].text) > 0 &&
               (!kept[1].text[0] || strcmp(name->text, kept[1].text) < 0)) {
        kept[1] = *name;
    }
}

static bool check_whole(const char *path, Error *err) {
    const char *slash = strrchr(path, '/');
    return !matches_any(slash ? slash + 1 : path, FIRST_PIECES, COUNT_OF(FIRST_PIECES)) ||
           error_input(err, "%s is a piece of a GGUF file. Join the pieces with `cat`, and give the result",
                       path);
}

static bool find_in_folder(const char *folder, Path *out, Error *err) {
    Bytes names = volume_list(folder);
    Path models[2] = {{""}, {""}}, piece = {""};
    bool has_other_weights = false;
    for (const char *name = NULL; !has_other_weights && (name = volume_next_name(names, name));) {
        if (matches_any(name, COMPANIONS, COUNT_OF(COMPANIONS)))
            continue;
        has_other_weights = matches_any(name, OTHER_WEIGHTS, COUNT_OF(OTHER_WEIGHTS));
        if (fnmatch("*.gguf", name, FNM_PERIOD) == 0) {
            Path first = gguf_part_path(name, 0);
            keep_first_two(models, &first);
        } else if (matches_any(name, FIRST_PIECES, COUNT_OF(FIRST_PIECES))) {
            snprintf(piece.text, sizeof piece.text, "%s", name);
        }
    }
    free(names.data);
    if (has_other_weights)
        return true;
    if (!models[0].text[0])
        return !piece.text[0] || (path_join(out, folder, piece.text, err) && check_whole(out->text, err));
    if (models[1].text[0])
        return error_input(err, "%s holds several models, such as %s and %s. Give the file of one", folder,
                           models[0].text, models[1].text);
    return path_join(out, folder, models[0].text, err);
}

bool gguf_find(const char *model, Path *out, Error *err) {
    out->text[0] = '\0';
    PathFacts facts = volume_look(model);
    if (facts.failure)
        return true;
    if (facts.kind == PATH_FOLDER)
        return find_in_folder(model, out, err);
    if (!file_is_gguf(model))
        return true;
    if (!check_whole(model, err))
        return false;
    *out = gguf_part_path(model, 0);
    return strcmp(out->text, model) == 0 ||
           error_input(err, "%s is a later part of a split model. Give the first, %s", model, out->text);
}
