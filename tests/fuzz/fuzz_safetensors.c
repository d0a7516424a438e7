#include "checkpoint/containers/safetensors.h"
#include "tests/fuzz/stored.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Store store = {0};
    Error err = {0};
    bool ok = safetensors_scan(fuzz_file(data, size), &store, &err);
    fuzz_check(ok, &err);
    if (ok)
        fuzz_check_inside(&store, size);
    store_free(&store);
    return 0;
}
