#include "common/archive.h"

#include "common/file.h"

#include <dirent.h>
#include <fnmatch.h>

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
    DIR *entries = opendir(folder);
    if (!entries)
        return true;
    bool ok = true;
    Path path;
    for (const struct dirent *entry; ok && (entry = readdir(entries));)
        ok = entry->d_name[0] == '.' ||
             (path_join(&path, folder, entry->d_name, err) && archive_check_file(path.text, err));
    closedir(entries);
    return ok;
}
