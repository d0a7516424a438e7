#include "common/tokenizer_file.h"

#define NAME TOKENIZER_MODEL_FILE

bool tokenizer_file_find(const char *folder, Path *out, Error *err) {
    static const char *const NAMES[] = {NAME, NAME ".v1", NAME ".v2", NAME ".v3", NAME ".v7", NAME ".v7m1"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (!path_join(out, folder, NAMES[i], err))
            return false;
        if (file_exists(out->text))
            return true;
    }
    return path_join(out, folder, "consolidated.00.pth", err) &&
           path_join(out, folder, file_exists(out->text) ? "../" NAME : NAME, err);
}
