#include "text/template/characters.h"

bool character_is_space(int32_t code) {
    return unicode_is_space(code) || (code >= 0x1c && code <= 0x1f);
}

static bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

size_t characters_count(Span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += starts_character(text.data[at]);
    return count;
}

size_t characters_offset(Span text, size_t index) {
    for (size_t at = 0; at < text.size; at++)
        if (starts_character(text.data[at]) && index-- == 0)
            return at;
    return text.size;
}

static bool is_stripped(const char *bytes, Utf8Char character, const Span *set) {
    return set ? characters_find(*set, (Span){bytes, character.size}, 0) != SIZE_MAX
               : character_is_space(character.code);
}

Span characters_strip(Span text, const Span *set, StripSides sides) {
    while (sides & STRIP_LEFT && text.size > 0) {
        Utf8Char first = utf8_at(text, 0);
        if (!is_stripped(text.data, first, set))
            break;
        text = span_from(text, first.size);
    }
    while (sides & STRIP_RIGHT && text.size > 0) {
        Utf8Char last = utf8_before(text, text.size);
        if (!is_stripped(text.data + text.size - last.size, last, set))
            break;
        text.size -= last.size;
    }
    return text;
}

size_t characters_find(Span text, Span part, size_t from) {
    const char *found = memmem(text.data + from, text.size - from, part.data, part.size);
    return found ? (size_t)(found - text.data) : SIZE_MAX;
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

Span characters_take_line(Span *rest) {
    Span line = {rest->data, 0};
    size_t end_size = 0;
    while (line.size < rest->size && end_size == 0) {
        Utf8Char next = utf8_at(*rest, line.size);
        if (ends_line(next.code))
            end_size = next.size + span_starts_with(span_from(*rest, line.size), span_of("\r\n"));
        else
            line.size += next.size;
    }
    *rest = span_from(*rest, line.size + end_size);
    return line;
}
