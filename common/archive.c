#include "common/archive.h"

#include "common/file.h"
#include "common/volume.h"

#include <fnmatch.h>
#include <stdlib.h>

static const struct {
    const char *pattern, *command;
} ARCHIVES[] = {{"*.@(tar|tar.gz|tar.bz2|tar.xz|tar.zst|tgz|tbz2|txz|tzst)", "tar -xf"},
                {"*.@(zip|mar)", "unzip"},
                {"*.7z", "7z x"}};

bool archive_check_file(const char *path, Error *err) {
    for (size_t i = 0; i < COUNT_OF(ARCHIVES); i++)
        if (fnmatch(ARCHIVES[i].pattern, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return error_input(err, "%s is an archive: unpack it with `%s`, and give the folder that results",
                               path, ARCHIVES[i].command);
    return true;
}

bool archive_check_folder(const char *folder, Error *err) {
    Bytes names = volume_list(folder);
    bool ok = true;
    Path path;
    for (const char *name = NULL; ok && (name = volume_next_name(names, name));)
        ok = name[0] == '.' || (path_join(&path, folder, name, err) && archive_check_file(path.text, err));
    free(names.data);
    return ok;
}
