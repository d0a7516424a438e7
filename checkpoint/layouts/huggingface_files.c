#include "checkpoint/layouts/huggingface.h"

#include "checkpoint/containers/safetensors.h"
#include "checkpoint/layouts/folder.h"
#include "common/archive.h"

static const struct {
    const char *any, *single, *list;
} FORMATS[] = {
    {"model*.safetensors", "model.safetensors", "model.safetensors.index.json"},
    {"pytorch_model*.bin", "pytorch_model.bin", "pytorch_model.bin.index.json"},
    {"gptq_model-*.safetensors", "gptq_model-*.safetensors", "model.safetensors.index.json"}, /* AutoGPTQ's */
};

static bool scan_listed(const char *folder, const char *list_path, json_t *map, Store *store, Error *err) {
    if (json_object_size(map) == 0)
        return error_input(err, "%s has no \"weight_map\". Copy it again", list_path);
    const char *tensor;
    json_t *value;
    json_object_foreach(map, tensor, value) {
        const char *name = json_string_value(value);
        if (!folder_keeps_inside(name))
            return error_input(err, "%s does not put %s in a file of this folder", list_path, tensor);
        Path path;
        if (!path_join(&path, folder, name, err) || !folder_scan_once(path.text, store, err))
            return false;
        if (!store_find(store, tensor))
            return error_input(err, "%s lacks %s, which %s puts there. Are they of different checkpoints?",
                               path.text, tensor, list_path);
    }
    return true;
}

static bool scan_format(const char *folder, size_t format, Store *store, Error *err) {
    Path path;
    if (folder_find(folder, FORMATS[format].single, &path))
        return folder_scan_once(path.text, store, err);
    if (!path_join(&path, folder, FORMATS[format].list, err))
        return false;
    if (!file_exists(path.text))
        return error_input(err, "%s, which lists the weights' files, is missing. Copy it from the model",
                           path.text);
    json_t *list = json_read_object(path.text, SAFETENSORS_MAX_HEADER, err);
    bool ok = list && scan_listed(folder, path.text, json_member(list, "weight_map"), store, err);
    json_decref(list);
    return ok;
}

bool huggingface_detect(const char *folder) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (folder_has(folder, FORMATS[i].any))
            return true;
    return false;
}

bool huggingface_scan(const char *folder, Store *store, Error *err) {
    if (folder_has(folder, HUGGINGFACE_UNFINISHED))
        return error_input(
            err, "the model in %s is unfinished. If `llm-cluster quantize` has ended, run it again to go on",
            folder);
    bool has_weights = huggingface_detect(folder);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (folder_has(folder, has_weights ? FORMATS[i].any : FORMATS[i].list))
            return scan_format(folder, i, store, err);
    return archive_check_folder(folder, err) &&
           error_input(
               err,
               "%s has no model.safetensors, no pytorch_model.bin, and no other weights in a layout that "
               "is read (docs/checkpoints.md lists them). Copy them from the model",
               folder);
}
