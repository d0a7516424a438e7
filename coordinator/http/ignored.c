#include "coordinator/http/ignored.h"

#include "common/log.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define SEPARATOR ", "
#define MORE "..."

static bool is_listed(const Ignored *ignored, const char *name) {
    for (const char *at = ignored->list; *at; at += strspn(at, SEPARATOR)) {
        size_t size = strcspn(at, SEPARATOR);
        if (size == strlen(name) && memcmp(at, name, size) == 0)
            return true;
        at += size;
    }
    return false;
}

void ignored_add(Ignored *ignored, const char *name) {
    char shown[IGNORED_NAME_BYTES + 1] = "\"\"";
    for (int size = 0; *name && size + 3 <= IGNORED_NAME_BYTES; name++) {
        int byte = (unsigned char)*name;
        bool is_plain = isalnum(byte) || byte == '_' || byte == '-';
        size += snprintf(shown + size, 4, is_plain ? "%c" : "%%%02X", byte);
    }
    if (strstr(ignored->list, MORE) || is_listed(ignored, shown))
        return;
    size_t used = strlen(ignored->list), room = sizeof ignored->list - used;
    bool fits = strlen(shown) + sizeof(SEPARATOR SEPARATOR MORE) <= room;
    snprintf(ignored->list + used, room, "%s%s", used ? SEPARATOR : "", fits ? shown : MORE);
}

static bool was_logged(const IgnoredLog *log, const char *name) {
    for (size_t i = 0; i < log->count; i++)
        if (strcmp(log->names[i], name) == 0)
            return true;
    return false;
}

void ignored_log(IgnoredLog *log, const Ignored *ignored) {
    for (const char *at = ignored->list; *at && log->count < IGNORED_MOST_LOGGED;
         at += strspn(at, SEPARATOR)) {
        char *name = log->names[log->count];
        size_t size = strcspn(at, SEPARATOR);
        snprintf(name, sizeof log->names[0], "%.*s", (int)size, at);
        at += size;
        if (strcmp(name, MORE) == 0 || was_logged(log, name))
            continue;
        log_line("warning: a request has the unknown field %s, which is passed over", name);
        if (++log->count == IGNORED_MOST_LOGGED)
            log_line("warning: further unknown fields are named only in the replies' header " IGNORED_HEADER);
    }
}
