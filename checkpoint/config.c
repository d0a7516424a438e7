#include "checkpoint/config.h"

#include "common/file.h"

#include <string.h>

/* Adds to those already known. */
static void read_eos(ConfigReader *reader, Model *model) {
    const json_t *given = key_find(reader, "eos_token_id");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count && reader->ok; i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_integer(item))
            key_fail(reader, "\"eos_token_id\" must be a token id or a list of them");
        else if (!model_add_eos(model, json_integer_value(item)))
            key_fail(reader, "\"eos_token_id\" lists more than %d ids", MODEL_MAX_EOS);
    }
}

static Dtype float_named(const char *name) {
    return strcmp(name, "float32") == 0    ? DTYPE_FP32
           : strcmp(name, "float16") == 0  ? DTYPE_FP16
           : strcmp(name, "bfloat16") == 0 ? DTYPE_BF16
                                           : DTYPE_AUTO;
}

/* What the config claims; the files have the last word on how they are stored. */
static void read_storage(const ConfigReader *reader, Model *model) {
    const char *name = json_string_value(key_find(reader, "dtype torch_dtype"));
    if (name) {
        model->stated_dtype = float_named(name);
        for (Part part = 0; part < PART_COUNT; part++)
            model->storage[part].dtype = model->stated_dtype;
    }
    const char *original = json_string_value(key_find(reader, CONFIG_ORIGINAL_DTYPE));
    if (original)
        model->stated_dtype = float_named(original);
}

static bool read_generation(const char *path, Model *model, Error *err) {
    json_t *object = json_read_object(path, CONFIG_MAX_BYTES, err);
    if (!object)
        return false;
    ConfigReader reader = {.object = object, .err = err, .ok = true};
    read_eos(&reader, model);
    json_decref(object);
    return reader.ok || error_context(err, "%s", path);
}

bool config_parse(const char *folder, const json_t *config, const char *source, Model *out, Error *err) {
    ConfigReader reader = {.object = config, .err = err, .ok = true};
    family_read_config(&reader, out);
    const json_t *places[] = {family_text_config(config), config};
    for (size_t i = 0; reader.ok && i < COUNT_OF(places); i++) {
        reader.object = places[i];
        read_storage(&reader, out);
        read_eos(&reader, out);
    }
    if (!reader.ok)
        return error_context(err, "%s", source);
    Path generation;
    return path_join(&generation, folder, "generation_config.json", err) &&
           (!file_exists(generation.text) || read_generation(generation.text, out, err));
}

bool config_read(const char *folder, Model *out, Error *err) {
    Path path;
    if (!path_join(&path, folder, "config.json", err))
        return false;
    if (!file_exists(path.text))
        return error_input(err, "%s has no config.json. Give the folder that holds it and the weights",
                           folder);
    json_t *config = json_read_object(path.text, CONFIG_MAX_BYTES, err);
    bool ok = config && config_parse(folder, config, path.text, out, err);
    json_decref(config);
    return ok;
}
