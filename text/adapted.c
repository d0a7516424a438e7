#include "text/adapted.h"

#include "common/adapter_text.h"

static bool add_files(const char *folder, const char *adapter, bool is_adapter, TextFiles *out, Error *err) {
    TextFiles files;
    bool ok = text_files_read(folder, &files, err);
    for (const TextFile *file = files.files; ok && file < files.files + files.count; file++)
        if (adapter_text_decides(adapter, file->name) == is_adapter)
            ok = text_files_add(out, file->name, file->content.data, file->content.size, err);
    text_files_free(&files);
    return ok;
}

bool text_files_read_adapted(const char *model, const char *adapter, TextFiles *out, Error *err) {
    if (!adapter[0])
        return text_files_read(model, out, err);
    *out = (TextFiles){0};
    if (add_files(model, adapter, false, out, err) && add_files(adapter, adapter, true, out, err))
        return true;
    text_files_free(out);
    return false;
}
