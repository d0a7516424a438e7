#include "text/tokenizer/byte_level.h"

#include "text/unicode.h"

/* Bytes that are visible in Latin-1 stand for themselves. The others take U+0100 onwards, in order. */
static int32_t code_of(int byte) {
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

/* -1 outside the alphabet. */
static int byte_of(int32_t code) {
    int byte = code < 0x100 ? code : code < 0x121 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7f : 0xad;
    return code_of(byte) == code ? byte : -1;
}

bool byte_level_spell(Span bytes, ByteBuffer *out, Error *err) {
    if (!buffer_reserve(out, 2 * bytes.size, err))
        return false;
    for (size_t i = 0; i < bytes.size; i++) {
        int32_t code = code_of((uint8_t)bytes.data[i]);
        if (code >= 0x80) {
            out->data[out->size++] = (char)(0xc0 | code >> 6);
            code = 0x80 | (code & 0x3f);
        }
        out->data[out->size++] = (char)code;
    }
    return true;
}

bool byte_level_read(Span spelling, ByteBuffer *out, Error *err) {
    if (!buffer_reserve(out, spelling.size, err))
        return false;
    size_t size = out->size;
    for (size_t at = 0; at < spelling.size;) {
        Utf8Char next = utf8_at(spelling, at);
        int byte = byte_of(next.code);
        if (byte < 0)
            return buffer_append(out, spelling, err);
        out->data[size++] = (char)byte;
        at += next.size;
    }
    out->size = size;
    return true;
}
