/* The zip directory, the legacy form and the pickles in both. */
#include "checkpoint/containers/torch.h"
#include "tests/fuzz/stored.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_file(data, size);
    Store store = {0};
    Error err = {0};
    json_t *facts = json_object();
    fuzz_check(torch_scan(path, 0, &store, facts, &err) && torch_verify(path, &err), &err);
    fuzz_check_inside(&store, size);
    json_decref(facts);
    store_free(&store);
    return 0;
}
