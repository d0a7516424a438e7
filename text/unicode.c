#include "text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

/* utf8proc's decoder does not tell a sequence that is cut short from a wrong one, which a stream must. */
Utf8Char utf8_at(Span text, size_t at) {
    const uint8_t *bytes = (const uint8_t *)text.data + at;
    uint8_t lead = bytes[0];
    if (lead < 0x80)
        return (Utf8Char){lead, 1};
    if (lead < 0xc2 || lead > 0xf4)
        return (Utf8Char){UTF8_INVALID, 1};

    size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int32_t code = lead & (0x7f >> size);
    for (size_t i = 1; i < size; i++, low = 0x80, high = 0xbf) {
        if (at + i == text.size)
            return (Utf8Char){UTF8_UNFINISHED, i};
        if (bytes[i] < low || bytes[i] > high)
            return (Utf8Char){UTF8_INVALID, i};
        code = code << 6 | (bytes[i] & 0x3f);
    }
    return (Utf8Char){code, size};
}

Utf8Char utf8_before(Span text, size_t end) {
    size_t at = end - 1;
    while (at > 0 && (text.data[at] & 0xc0) == 0x80)
        at--;
    return utf8_at(text, at);
}

size_t utf8_valid_size(Span text) {
    size_t at = 0;
    while (at < text.size) {
        Utf8Char next = utf8_at(text, at);
        if (next.code < 0)
            break;
        at += next.size;
    }
    return at;
}

static bool within(int32_t value, int32_t first, int32_t last) {
    return value >= first && value <= last;
}

bool unicode_is_space(int32_t code) {
    return within(code, '\t', '\r') || code == 0x85 ||
           within(utf8proc_category(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_word(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    bool joiner = code == 0x200c || code == 0x200d;
    bool enclosed_letter = within(code, 0x24b6, 0x24e9) || within(code, 0x1f130, 0x1f149) ||
                           within(code, 0x1f150, 0x1f169) || within(code, 0x1f170, 0x1f189);
    /* From LU to NL lie the letters, the marks, the decimal digits and the letter numbers. */
    return within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           joiner || enclosed_letter;
}

/* Appends to `codes`, an array of int32_t. */
static bool decompose(Span text, NormalForm form, ByteBuffer *codes, Error *err) {
    enum { LONGEST = 18 }; /* U+FDFA */
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0);
    for (size_t at = 0; at < text.size;) {
        Utf8Char next = utf8_at(text, at);
        int32_t parts[LONGEST];
        utf8proc_ssize_t count = utf8proc_decompose_char(next.code, parts, LONGEST, options, NULL);
        if (count < 0 || count > LONGEST)
            return error_runtime(err, "utf8proc cannot decompose U+%04X", (unsigned)next.code);
        if (!buffer_append(codes, (Span){(const char *)parts, (size_t)count * sizeof *parts}, err))
            return false;
        at += next.size;
    }
    return true;
}

static uint8_t combining_class(int32_t code) {
    return (uint8_t)utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by combining class. utf8proc's own sort takes quadratic time. */
static bool sort_marks(int32_t *marks, size_t count, Error *err) {
    int32_t *sorted = malloc(count * sizeof *sorted);
    if (!sorted)
        return error_no_memory(err);
    size_t next[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        next[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COUNT_OF(next); i++)
        next[i] += next[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[next[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *sorted);
    free(sorted);
    return true;
}

static bool order_marks(int32_t *codes, size_t count, Error *err) {
    for (size_t begin = 0, end; begin < count; begin = end + 1) {
        bool ordered = true;
        for (end = begin; end < count && combining_class(codes[end]) != 0; end++)
            ordered &= end == begin || combining_class(codes[end - 1]) <= combining_class(codes[end]);
        if (!ordered && !sort_marks(codes + begin, end - begin, err))
            return false;
    }
    return true;
}

/* Uses up `codes`. */
static bool encode(int32_t *codes, size_t count, NormalForm form, ByteBuffer *out, Error *err) {
    /* utf8proc 2.8 lets a Hangul syllable swallow this vowel, so each one starts a new call. */
    enum { JUNGSEONG_O_YAE = 0x11a7 };
    utf8proc_option_t options = UTF8PROC_STABLE | (form.compose ? UTF8PROC_COMPOSE : 0);
    for (size_t begin = 0, end; begin < count; begin = end) {
        for (end = begin + 1; end < count && codes[end] != JUNGSEONG_O_YAE;)
            end++;
        size_t kept =
            (size_t)utf8proc_normalize_utf32(codes + begin, (utf8proc_ssize_t)(end - begin), options);
        for (size_t i = begin; i < begin + kept; i++) {
            uint8_t bytes[UTF8_MAX_BYTES];
            size_t size = (size_t)utf8proc_encode_char(codes[i], bytes);
            if (!buffer_append(out, (Span){(const char *)bytes, size}, err))
                return false;
        }
    }
    return true;
}

static bool is_ascii(Span text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] & 0x80)
            return false;
    return true;
}

bool unicode_normalize(Span text, NormalForm form, ByteBuffer *out, Error *err) {
    if (is_ascii(text))
        return buffer_append(out, text, err);
    ByteBuffer decomposed = {0};
    bool ok = decompose(text, form, &decomposed, err);
    int32_t *codes = (int32_t *)decomposed.data;
    size_t count = decomposed.size / sizeof *codes;
    ok = ok && order_marks(codes, count, err) && encode(codes, count, form, out, err);
    free(decomposed.data);
    return ok;
}
