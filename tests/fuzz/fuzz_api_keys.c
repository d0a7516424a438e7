/* The input is a file for --api-key-file. It is read afresh, and then cut short as a change to itself. */
#include "common/file.h"
#include "coordinator/http/key_list.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error err = {0};
    Bytes text;
    if (!file_read_text(fuzz_file(data, size), MIB, &text, &err))
        return 0;
    KeyList whole, cut;
    bool ok = key_list_parse(text, "keys", NULL, &whole, &err);
    fuzz_check(ok, &err);
    if (ok) {
        if (whole.count == 0 || key_list_find(&whole, "", &(KeyName){0}))
            abort();
        text.size -= text.size / 8;
        text.data[text.size] = '\0';
        fuzz_check(key_list_parse(text, "keys", &whole, &cut, &err), &err);
        key_list_free(&cut);
        key_list_free(&whole);
    }
    free(text.data);
    return 0;
}
