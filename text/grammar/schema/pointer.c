#include "text/grammar/schema/pointer.h"

#include <ctype.h>
#include <stdlib.h>

Span pointer_decode(Span fragment, char *room) {
    const char *text = fragment.data;
    size_t size = 0;
    for (size_t i = 0; i < fragment.size; i++) {
        room[size++] = text[i];
        if (text[i] == '%' && i + 2 < fragment.size && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            room[size - 1] = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
    }
    return (Span){room, size};
}

const json_t *pointer_follow(const json_t *json, Span pointer, char *room) {
    for (size_t at = 0; json && at < pointer.size;) {
        size_t size = 0;
        for (at++; at < pointer.size && pointer.data[at] != '/'; at++) {
            bool is_escape = pointer.data[at] == '~' && at + 1 < pointer.size;
            room[size++] = (char)(!is_escape ? pointer.data[at] : pointer.data[++at] == '1' ? '/' : '~');
        }
        room[size] = '\0';
        bool is_index = json_is_array(json) && size > 0 && strspn(room, "0123456789") == size;
        json = is_index ? json_array_get(json, strtoul(room, NULL, 10)) : json_object_getn(json, room, size);
    }
    return json;
}
