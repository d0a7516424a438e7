#include "proto/desk.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define NAME_START "llm-cluster-desk/"
#define LINE_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

enum { BACKLOG = 64 };

/* FNV-1a, since a path may be longer than a socket's name. */
static uint64_t digest_of(const char *text) {
    uint64_t digest = 0xcbf29ce484222325;
    for (; *text; text++)
        digest = (digest ^ (unsigned char)*text) * 0x100000001b3;
    return digest;
}

/* A socket file goes by its folder's inode, so every spelling of its path gives one name. */
static DeskName name_by_path(const char *path) {
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    char folder[sizeof((Endpoint *)0)->place + 1];
    snprintf(folder, sizeof folder, "%.*s.", (int)(file - path), path);
    struct stat status = {0};
    if (*path == '@' || stat(folder, &status) != 0)
        file = path;
    DeskName name;
    snprintf(name.text, sizeof name.text, NAME_START "%llx/%llx/%llx", (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino, (unsigned long long)digest_of(file));
    return name;
}

DeskName desk_name(const Endpoint *endpoint) {
    if (endpoint->kind == ENDPOINT_IPC)
        return name_by_path(endpoint->place);
    DeskName name;
    snprintf(name.text, sizeof name.text, NAME_START "%.60s:%d", endpoint->place, endpoint->port);
    return name;
}

static socklen_t address_of(const DeskName *name, struct sockaddr_un *out) {
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strlen(name->text);
    memcpy(out->sun_path + 1, name->text, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

int desk_open(const DeskName *name, Error *err) {
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    int desk = socket(AF_UNIX, SOCK_SEQPACKET | LINE_FLAGS, 0);
    if (desk >= 0 && bind(desk, (struct sockaddr *)&address, size) == 0 && listen(desk, BACKLOG) == 0)
        return desk;
    if (errno == EADDRINUSE)
        error_set(err, ERROR_INPUT,
                  "another `llm-cluster serve` has this address already. Stop it, or give another "
                  "--coordinator");
    else
        error_set(err, ERROR_RUNTIME, "cannot open the socket @%s: %s", name->text, strerror(errno));
    if (desk >= 0)
        close(desk);
    return -1;
}

int desk_accept(int desk) {
    return accept4(desk, NULL, NULL, LINE_FLAGS);
}

int desk_visit(const DeskName *name) {
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    int line = socket(AF_UNIX, SOCK_SEQPACKET | LINE_FLAGS, 0);
    if (line < 0 || connect(line, (struct sockaddr *)&address, size) == 0)
        return line;
    close(line);
    return -1;
}

uid_t desk_peer(int line) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(line, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : (uid_t)-1;
}

bool desk_send(int line, const Wire__Message *message, Error *err) {
    zmq_msg_t frame;
    if (!wire_encode(message, &frame, err))
        return false;
    size_t size = zmq_msg_size(&frame);
    bool ok =
        size <= DESK_MAX_BYTES ||
        error_input(err, "`serve` takes at most %zu KiB at once. Shorten the hostfile", DESK_MAX_BYTES / KIB);
    if (ok && send(line, zmq_msg_data(&frame), size, MSG_NOSIGNAL) < 0)
        ok = error_runtime(err, "cannot write to the socket of `serve`: %s", strerror(errno));
    zmq_msg_close(&frame);
    return ok;
}

Wire__Message *desk_receive(int line, bool *is_over) {
    ssize_t size = recv(line, NULL, 0, MSG_PEEK | MSG_TRUNC);
    *is_over = size >= 0 || (errno != EAGAIN && errno != EINTR);
    zmq_msg_t frame;
    if (size <= 0 || (size_t)size > DESK_MAX_BYTES || zmq_msg_init_size(&frame, (size_t)size) != 0)
        return NULL;
    Error ignored;
    bool is_whole = recv(line, zmq_msg_data(&frame), (size_t)size, 0) == size;
    Wire__Message *message = is_whole ? wire_decode(&frame, &ignored) : NULL;
    zmq_msg_close(&frame);
    *is_over = !message;
    return message;
}
