#include "coordinator/http/key_file.h"

#include "common/file.h"
#include "common/log.h"
#include "common/thread.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOOK_MS = 500 };

/* What one look at the file found: its text, or else why there is none. */
typedef struct {
    Bytes text;
    Error failure;
} Sighting;

struct KeyFile {
    const char *path;
    bool quiet;
    int stop; /* an eventfd */
    pthread_t thread;
    bool has_thread;

    /* The thread's own */
    Sighting last;
    bool is_judged; /* `last` has been taken or refused */

    pthread_mutex_t lock; /* held to change `keys`, and by other threads to read them */
    KeyList keys;
};

static Sighting look(const char *path) {
    Sighting seen = {0};
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        error_set(&seen.failure, ERROR_INPUT, "%s is not a plain file, so it cannot be read again; name one",
                  path);
    else if (!file_read_text(path, 4 * MIB, &seen.text, &seen.failure))
        seen.text = (Bytes){0};
    return seen;
}

static bool is_same(const Sighting *one, const Sighting *other) {
    if (!one->text.data || !other->text.data)
        return strcmp(one->failure.message, other->failure.message) == 0;
    return one->text.size == other->text.size &&
           memcmp(one->text.data, other->text.data, one->text.size) == 0;
}

static bool take_last(KeyFile *file, Error *err) {
    file->is_judged = true;
    *err = file->last.failure;
    KeyList fresh, old = file->keys;
    if (!file->last.text.data || !key_list_parse(file->last.text, file->path, &old, &fresh, err))
        return false;
    pthread_mutex_lock(&file->lock);
    file->keys = fresh;
    pthread_mutex_unlock(&file->lock);
    key_list_free(&old);
    return true;
}

static void judge_change(KeyFile *file) {
    Error err;
    if (!take_last(file, &err))
        log_line("warning: the old API keys stay in force: %s", err.message);
    else if (!file->quiet)
        log_line("%s has changed, and now gives %zu API key%s", file->path, file->keys.count,
                 file->keys.count == 1 ? "" : "s");
}

/* A change counts once two looks agree, since one alone may fall in the middle of a write. */
static void *watch(void *context) {
    KeyFile *file = context;
    while (poll(&(struct pollfd){.fd = file->stop, .events = POLLIN}, 1, LOOK_MS) <= 0) {
        Sighting seen = look(file->path);
        bool is_steady = is_same(&seen, &file->last);
        free(file->last.text.data);
        file->last = seen;
        if (!is_steady)
            file->is_judged = false;
        else if (!file->is_judged)
            judge_change(file);
    }
    return NULL;
}

KeyFile *key_file_open(const char *path, bool quiet, Error *err) {
    KeyFile *file = malloc(sizeof *file);
    if (!file) {
        error_no_memory(err);
        return NULL;
    }
    *file = (KeyFile){.path = path, .quiet = quiet, .last = look(path)};
    pthread_mutex_init(&file->lock, NULL);
    file->stop = eventfd(0, EFD_CLOEXEC);
    file->has_thread =
        (file->stop >= 0 || error_runtime(err, "cannot watch %s: %s", path, strerror(errno))) &&
        take_last(file, err) && thread_start(&file->thread, watch, file, err);
    if (file->has_thread)
        return file;
    key_file_close(file);
    error_add_context(err, "--api-key-file");
    return NULL;
}

void key_file_close(KeyFile *file) {
    if (!file)
        return;
    if (file->has_thread) {
        eventfd_write(file->stop, 1);
        pthread_join(file->thread, NULL);
    }
    if (file->stop >= 0)
        close(file->stop);
    pthread_mutex_destroy(&file->lock);
    key_list_free(&file->keys);
    free(file->last.text.data);
    free(file);
}

bool key_file_find(KeyFile *file, const char *guess, KeyName *out) {
    pthread_mutex_lock(&file->lock);
    bool is_found = key_list_find(&file->keys, guess, out);
    pthread_mutex_unlock(&file->lock);
    return is_found;
}
