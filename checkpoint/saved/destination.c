#include "checkpoint/saved/destination.h"

#include "common/adapter_text.h"
#include "common/tokenizer_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define COMPANION_MAX_BYTES (128 * MIB)
#define TEMPLATE_FOLDER "additional_chat_templates"
#define TEMPLATE_FILES "*.jinja"

static const char *const COMPANIONS[] = {"generation_config.json",
                                         "tokenizer.json",
                                         TOKENIZER_MODEL_FILE,
                                         "tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "added_tokens.json",
                                         "vocab.json",
                                         "merges.txt",
                                         "chat_template.jinja",
                                         "chat_template.json",
                                         "processor_config.json",
                                         TIKTOKEN_MODEL_FILE};

bool destination_failed(const char *path, Error *err) {
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return error_runtime(err, "cannot write %s: %s%s", path, strerror(errno),
                         full ? ". Make room, or save elsewhere" : "");
}

bool destination_write(int descriptor, const char *path, uint64_t offset, Bytes content, Error *err) {
    for (size_t done = 0; done < content.size;) {
        ssize_t count = pwrite(descriptor, content.data + done, content.size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return destination_failed(path, err);
        done += (size_t)MAX(count, 0);
    }
    return true;
}

static bool is_ours(const DestinationKind *kind, const char *name) {
    for (size_t i = 0; i < COUNT_OF(COMPANIONS); i++)
        if (strcmp(name, COMPANIONS[i]) == 0)
            return true;
    return strcmp(name, "config.json") == 0 || strcmp(name, TEMPLATE_FOLDER) == 0 ||
           fnmatch(kind->files, name, FNM_EXTMATCH) == 0;
}

static bool is_harmless(const DestinationKind *kind, const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, "lost+found") == 0 ||
           strcmp(name, kind->mark) == 0;
}

static bool check_vacant(const char *path, const DestinationKind *kind, bool unfinished, Error *err) {
    DIR *folder = opendir(path);
    if (!folder)
        return error_input(err, "cannot save in %s: %s. Name a new or empty folder", path, strerror(errno));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        if (!is_harmless(kind, entry->d_name) && !(unfinished && is_ours(kind, entry->d_name)))
            ok = error_input(err,
                             "%s already holds %s, and nothing is written over. Name a new or empty folder",
                             path, entry->d_name);
    closedir(folder);
    return ok;
}

/* Follows no link, so that it removes nothing outside `parent`. */
static void remove_templates(int parent) {
    int descriptor = openat(parent, TEMPLATE_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return;
    DIR *folder = fdopendir(descriptor);
    if (!folder) {
        close(descriptor);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fnmatch(TEMPLATE_FILES, entry->d_name, 0) == 0)
            unlinkat(descriptor, entry->d_name, 0);
    closedir(folder);
    unlinkat(parent, TEMPLATE_FOLDER, AT_REMOVEDIR);
}

static void remove_ours(const char *path, const DestinationKind *kind) {
    DIR *folder = opendir(path);
    if (!folder)
        return;
    remove_templates(dirfd(folder));
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (is_ours(kind, entry->d_name))
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

/* Makes the folder's list of names durable. Some file systems cannot be asked to. */
static bool flush_folder(const char *path, Error *err) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok =
        (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) || destination_failed(path, err);
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

static bool is_same_file(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && lstat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

/* The lock ends with its process, which tells a save that was killed from one that is running. */
static bool lock_mark(Destination *destination, const char *path, Error *err) {
    int mark = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (mark < 0)
        return errno == ENOSPC
                   ? destination_failed(path, err)
                   : error_input(err, "cannot write in %s: %s", destination->path.text, strerror(errno));
    if ((flock(mark, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) || !is_same_file(mark, path)) {
        close(mark);
        return error_input(err, "another process is saving in %s. Wait for it, or name another folder",
                           destination->path.text);
    }
    destination->mark = mark;
    return true;
}

bool destination_open(const char *folder, const DestinationKind *kind, Destination *out, Error *err) {
    *out = (Destination){.kind = kind, .mark = -1};
    Path mark, last;
    if (!path_join(&mark, folder, kind->mark, err) || !path_join(&last, folder, kind->last, err))
        return false;
    snprintf(out->path.text, sizeof out->path.text, "%s", folder);
    out->created = mkdir(folder, 0777) == 0;
    if (!out->created && errno != EEXIST)
        return error_input(err, "cannot create the folder %s: %s", folder, strerror(errno));
    if (!check_vacant(folder, kind, file_exists(mark.text), err) || !lock_mark(out, mark.text, err))
        return false;
    if (file_exists(last.text)) { /* another save has just ended */
        unlink(mark.text);
        close(out->mark);
        out->mark = -1;
        return error_input(err, "%s already holds a model. Name a new or empty folder", folder);
    }
    if (!kind->resumes)
        remove_ours(folder, kind);
    return flush_folder(folder, err);
}

int destination_create(const Destination *destination, const char *name, Path *path, Error *err) {
    if (!path_join(path, destination->path.text, name, err))
        return -1;
    int descriptor = open(path->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        destination_failed(path->text, err);
    return descriptor;
}

void destination_remove(const Destination *destination, const char *name) {
    Path path;
    Error ignored;
    if (path_join(&path, destination->path.text, name, &ignored))
        unlink(path.text);
}

static bool write_whole(int descriptor, const char *path, Bytes content, Error *err) {
    return destination_write(descriptor, path, 0, content, err) &&
           ((ftruncate(descriptor, (off_t)content.size) == 0 && fsync(descriptor) == 0) ||
            destination_failed(path, err));
}

bool destination_put(const Destination *destination, const char *name, Bytes content, Error *err) {
    Path path;
    destination_remove(destination, name);
    int descriptor = destination_create(destination, name, &path, err);
    if (descriptor < 0)
        return false;
    bool ok = write_whole(descriptor, path.text, content, err);
    close(descriptor);
    return ok;
}

static bool copy_file(const Destination *destination, const char *from, const char *name, Error *err) {
    Bytes content = {0};
    bool ok = file_read(from, COMPANION_MAX_BYTES, &content, err) &&
              destination_put(destination, name, content, err);
    free(content.data);
    return ok;
}

static bool make_folder(const char *path, Error *err) {
    return mkdir(path, 0777) == 0 || errno == EEXIST || destination_failed(path, err);
}

static bool copy_template(const Destination *destination, const char *from, const char *file, Error *err) {
    Path name, path;
    return path_join(&name, TEMPLATE_FOLDER, file, err) && path_join(&path, from, name.text, err) &&
           copy_file(destination, path.text, name.text, err);
}

static bool copy_templates(const Destination *destination, const char *from, Error *err) {
    Path source, copy;
    if (!path_join(&source, from, TEMPLATE_FOLDER, err) ||
        !path_join(&copy, destination->path.text, TEMPLATE_FOLDER, err))
        return false;
    DIR *folder = opendir(source.text);
    if (!folder)
        return errno == ENOENT || errno == ENOTDIR ||
               error_input(err, "cannot open %s: %s", source.text, strerror(errno));
    bool ok = make_folder(copy.text, err);
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        ok = fnmatch(TEMPLATE_FILES, entry->d_name, 0) != 0 ||
             copy_template(destination, from, entry->d_name, err);
    closedir(folder);
    return ok && flush_folder(copy.text, err);
}

bool destination_copy_companions(const Destination *destination, const char *from, const char *adapter,
                                 Error *err) {
    for (size_t i = 0; i < COUNT_OF(COMPANIONS); i++) {
        Path path;
        bool is_model = strcmp(COMPANIONS[i], TOKENIZER_MODEL_FILE) == 0;
        const char *folder = adapter_text_decides(adapter, COMPANIONS[i]) ? adapter : from;
        if (!(is_model ? tokenizer_file_find(folder, &path, err)
                       : path_join(&path, folder, COMPANIONS[i], err)) ||
            (file_exists(path.text) && !copy_file(destination, path.text, COMPANIONS[i], err)))
            return false;
    }
    return copy_templates(destination, adapter_text_decides(adapter, TEMPLATE_FOLDER) ? adapter : from, err);
}

bool destination_put_companions(const Destination *destination, const Companion *companions, int count,
                                Error *err) {
    Path templates;
    bool ok = path_join(&templates, destination->path.text, TEMPLATE_FOLDER, err);
    for (int i = 0; ok && i < count; i++) {
        const Companion *file = &companions[i];
        bool is_template = fnmatch(TEMPLATE_FOLDER "/*", file->name, 0) == 0;
        ok = (!is_template || make_folder(templates.text, err)) &&
             destination_put(destination, file->name, file->content, err) &&
             (!is_template || flush_folder(templates.text, err));
    }
    return ok;
}

bool destination_finish(Destination *destination, Bytes last, Error *err) {
    const char *folder = destination->path.text;
    Path mark, final;
    if (!path_join(&mark, folder, destination->kind->mark, err) ||
        !path_join(&final, folder, destination->kind->last, err) ||
        !write_whole(destination->mark, mark.text, last, err) || !flush_folder(folder, err))
        return false;
    if (rename(mark.text, final.text))
        return destination_failed(final.text, err);
    close(destination->mark);
    destination->mark = -1;
    return flush_folder(folder, err);
}

void destination_close(Destination *destination) {
    if (destination->mark < 0)
        return;
    if (!destination->keep) {
        remove_ours(destination->path.text, destination->kind);
        destination_remove(destination, destination->kind->mark);
    }
    close(destination->mark);
    destination->mark = -1;
    if (destination->created)
        rmdir(destination->path.text);
}
