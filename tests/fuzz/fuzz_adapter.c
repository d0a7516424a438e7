/* From an adapter's folder to merged weights. The input takes the place of its config or of its tensors. */
#include "checkpoint/checkpoint.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define CONFIG "adapter_config.json"
#define TENSORS "adapter_model.safetensors"

static ModelPaths paths = {{FIXTURES "/models/qwen3_moe"}, {"fuzz-adapter-XXXXXX"}};

/* Links a file of the adapter's folder to `target`, or removes it if that is NULL. */
static void place(const char *name, const char *target) {
    Path path;
    Error err;
    if (!path_join(&path, paths.adapter.text, name, &err))
        abort();
    unlink(path.text);
    if (target && symlink(target, path.text) != 0)
        abort();
}

static void remove_folder(void) {
    place(CONFIG, NULL);
    place(TENSORS, NULL);
    rmdir(paths.adapter.text);
}

/* Opening reads the first weights of each tensor, and this the last. */
static bool read_corners(const Checkpoint *checkpoint, Error *err) {
    const Model *model = checkpoint_model(checkpoint);
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (!model_has(model, tensor))
            continue;
        Rect whole = model_rect(model, tensor);
        Rect corner = {{whole.rows.count - 1, 1}, {whole.columns.count - 1, 1}};
        float weight;
        if (!checkpoint_read(checkpoint, tensor, corner, &weight, err))
            return false;
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool has_folder;
    if (!has_folder && (!mkdtemp(paths.adapter.text) || atexit(remove_folder) != 0))
        abort();
    has_folder = true;
    const char *input = fuzz_file(data, size);
    bool is_config = memmem(data, size, "peft_type", strlen("peft_type"));
    place(CONFIG, is_config ? input : FIXTURES "/adapters/experts/" CONFIG);
    place(TENSORS, is_config ? FIXTURES "/adapters/experts/" TENSORS : input);
    Error err = {0};
    Checkpoint *checkpoint = checkpoint_open_adapted(&paths, &err);
    fuzz_check(checkpoint && read_corners(checkpoint, &err), &err);
    checkpoint_close(checkpoint);
    return 0;
}
