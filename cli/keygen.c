#include "cli/commands.h"
#include "common/file.h"
#include "common/lines.h"
#include "proto/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum { MAX_NAME = 64 };

typedef struct {
    const char *folder;
    OptionList workers, clients, admins;
} KeygenOptions;

static const Option OPTIONS[] = {
    {.name = "folder",
     OPTION_FIELD(KeygenOptions, folder),
     .kind = OPTION_BORROWED,
     .positional = true,
     .placeholder = "FOLDER",
     .help = "where the keys are kept"},
    {.name = "worker",
     OPTION_FIELD(KeygenOptions, workers),
     .kind = OPTION_LIST,
     .placeholder = "NAME",
     .help = "add NAME.key, which may join as a replica"},
    {.name = "client",
     OPTION_FIELD(KeygenOptions, clients),
     .kind = OPTION_LIST,
     .placeholder = "NAME",
     .help = "add NAME.key, which may send requests"},
    {.name = "admin",
     OPTION_FIELD(KeygenOptions, admins),
     .kind = OPTION_LIST,
     .placeholder = "NAME",
     .help = "add NAME.key, which may also scale, load and unload"},
};

typedef struct {
    const char *name;
    Role role;
} Holder;

static bool key_path(const char *folder, const char *name, Path *out, Error *err) {
    char file[MAX_NAME + sizeof ".key"];
    snprintf(file, sizeof file, "%s.key", name);
    return path_join(out, folder, file, err);
}

static bool check_holder(const char *folder, const Holder *holders, size_t index, Error *err) {
    const char *name = holders[index].name;
    if (!*name || name[strspn(name, NAME_CHARACTERS)] || strlen(name) > MAX_NAME ||
        strcmp(name, "coordinator") == 0)
        return error_input(err,
                           "\"%.80s\" cannot name a key. Use up to %d letters, digits, dots and dashes, "
                           "other than coordinator",
                           name, MAX_NAME);
    for (size_t i = 0; i < index; i++)
        if (strcmp(holders[i].name, name) == 0)
            return error_input(err, "the name %s is given twice. Keep one", name);
    Path path;
    return key_path(folder, name, &path, err) &&
           (!file_exists(path.text) ||
            error_input(
                err,
                "%s exists, and keys are never replaced. Add another with --worker NAME or --client NAME",
                path.text));
}

/* `flags` says whether the file is made or added to. */
static bool write_text(const char *path, int flags, const char *text, Error *err) {
    int file = open(path, O_WRONLY | O_CLOEXEC | flags, S_IRUSR | S_IWUSR);
    if (file < 0)
        return error_input(err, "cannot write %s: %s", path, strerror(errno));
    bool ok = dprintf(file, "%s", text) == (int)strlen(text) && fsync(file) == 0;
    if (!ok)
        error_set(err, ERROR_RUNTIME, "cannot write %s: %s", path, strerror(errno));
    close(file);
    if (flags & O_CREAT)
        ok ? puts(path) : unlink(path);
    return ok;
}

/* Lines are added to the file as bytes, so it must be plain lines as it is stored. */
static bool check_can_append(const char *path, Error *err) {
    Bytes stored;
    Lines lines;
    if (!file_read(path, MIB, &stored, err))
        return false;
    bool ok = lines_start(stored, path, &lines, err);
    explicit_bzero(stored.data, stored.size);
    free(stored.data);
    return ok;
}

static bool find_or_make_coordinator(const char *path, Key *public_key, Error *err) {
    ServerKeys keys = {0};
    bool ok;
    if (file_exists(path)) {
        ok = keys_load_server(path, NULL, &keys, err) && check_can_append(path, err);
    } else {
        char text[256];
        ok = key_generate(&keys.secret, err);
        snprintf(text, sizeof text,
                 "# For llm-coordinator or llm-cluster serve. To revoke a key, delete its line and "
                 "restart.\nsecret = %s\n",
                 key_hex(&keys.secret).text);
        ok = ok && write_text(path, O_CREAT | O_EXCL, text, err);
    }
    ok = ok && key_public(&keys.secret, public_key, err);
    keys_free_server(&keys);
    return ok;
}

static bool add_holder(const char *folder, Holder holder, const char *list, const Key *coordinator,
                       Error *err) {
    Path path;
    Key secret, public_key;
    if (!key_path(folder, holder.name, &path, err) || !key_generate(&secret, err) ||
        !key_public(&secret, &public_key, err))
        return false;
    char text[256], line[256];
    snprintf(text, sizeof text, "# For %s %s of llm-cluster.\nsecret = %s\ncoordinator = %s\n",
             holder.role == ROLE_ADMIN ? "an" : "a", role_name(holder.role), key_hex(&secret).text,
             key_hex(coordinator).text);
    snprintf(line, sizeof line, "\n%s = %s # %s.key\n", role_name(holder.role), key_hex(&public_key).text,
             holder.name);
    return write_text(path.text, O_CREAT | O_EXCL, text, err) && write_text(list, O_APPEND, line, err);
}

static bool keygen(const Settings *settings, const void *values, Error *err) {
    (void)settings;
    const KeygenOptions *options = values;
    const char *folder = options->folder;
    if (!folder || !*folder)
        return error_input(err, "no folder is given. Name one: `llm-cluster keygen keys`");
    Holder holders[3 * COUNT_OF(options->workers.items)] = {{"worker", ROLE_WORKER}, {"client", ROLE_CLIENT}};
    size_t count = 0;
    for (size_t i = 0; i < options->workers.count; i++)
        holders[count++] = (Holder){options->workers.items[i], ROLE_WORKER};
    for (size_t i = 0; i < options->clients.count; i++)
        holders[count++] = (Holder){options->clients.items[i], ROLE_CLIENT};
    for (size_t i = 0; i < options->admins.count; i++)
        holders[count++] = (Holder){options->admins.items[i], ROLE_ADMIN};
    count = count ? count : 2;
    for (size_t i = 0; i < count; i++)
        if (!check_holder(folder, holders, i, err))
            return false;

    if (mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
        return error_input(err, "cannot make the folder %s: %s", folder, strerror(errno));
    Path list;
    Key coordinator;
    bool ok =
        key_path(folder, "coordinator", &list, err) && find_or_make_coordinator(list.text, &coordinator, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_holder(folder, holders[i], list.text, &coordinator, err);
    return ok;
}

const Command KEYGEN_COMMAND = {
    .name = "keygen",
    .brief = "make the keys that a coordinator needs beyond loopback",
    .usage = {.name = "llm-cluster keygen",
              .summary =
                  "Writes coordinator.key, worker.key and client.key in FOLDER, each for its program's "
                  "--key-file.\n"
                  "With --worker, --client or --admin it writes the keys named, and lists them in "
                  "coordinator.key.",
              .example = "llm-cluster keygen keys && llm-cluster keygen keys --client alice",
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(KeygenOptions),
    .run = keygen,
};
