/* From a GGUF file to its config and its index. Opening also reads a few weights of every tensor. */
#include "checkpoint/checkpoint.h"
#include "checkpoint/containers/gguf.h"
#include "tests/fuzz/fuzz.h"

/* No tensor's rows may reach past the file. */
static void check_container(const char *path, size_t size) {
    Store store = {0};
    GgufFile file;
    Error err = {0};
    bool ok = gguf_scan(path, &store, &file, &err);
    fuzz_check(ok, &err);
    for (size_t i = 0; ok && i < store.count; i++) {
        const StoredTensor *tensor = &store.tensors[i];
        uint64_t rows = tensor->dimensions > 1 ? (uint64_t)(tensor->shape[0] * tensor->strides[0]) : 1;
        if (tensor->offset + rows * tensor->element_size > size)
            abort();
    }
    if (ok)
        gguf_close(&file);
    store_free(&store);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_file(data, size);
    check_container(path, size);
    Error err = {0};
    Checkpoint *checkpoint = checkpoint_open(path, &err);
    fuzz_check(checkpoint, &err);
    checkpoint_close(checkpoint);
    return 0;
}
