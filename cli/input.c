#include "cli/input.h"

#include "common/file.h"
#include "common/model_folder.h"

#include <string.h>
#include <unistd.h>

static bool is_stdin(const char *path) {
    return strcmp(path, "-") == 0;
}

bool input_read(const char *path, size_t limit, Bytes *out, Error *err) {
    if (!is_stdin(path))
        return file_read_text(path, limit, out, err);
    return file_read_descriptor(STDIN_FILENO, input_name(path), limit, out, err) &&
           (file_decode_text(out, err) || error_context(err, "%s", input_name(path)));
}

const char *input_name(const char *path) {
    return is_stdin(path) ? "stdin" : path;
}

Tokenizer *input_open_tokenizer(const char *model, Error *err) {
    Path folder;
    return model_folder_find(model, &folder, err) ? tokenizer_open(folder.text, err) : NULL;
}
