#include "text/template/layout.h"

#include "text/template/print.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

char layout_take(Span *rest, const char *choices) {
    if (rest->size == 0 || rest->data[0] == '\0' || !strchr(choices, rest->data[0]))
        return 0;
    *rest = span_from(*rest, 1);
    return rest->data[-1];
}

bool layout_check_size(Run *run, int64_t size) {
    return (size >= -LAYOUT_MAX_WIDTH && size <= LAYOUT_MAX_WIDTH) ||
           run_fail(run, "a format's width or precision is past the limit of %d", LAYOUT_MAX_WIDTH);
}

bool layout_take_size(Run *run, Span *rest, int64_t *out) {
    int64_t size = 0;
    for (char digit; (digit = layout_take(rest, "0123456789")); *out = size) {
        size = 10 * size + (digit - '0');
        if (!layout_check_size(run, size))
            return false;
    }
    return true;
}

static bool append_copies(Run *run, Span text, int64_t count, Value *out) {
    for (int64_t i = 0; i < count; i++)
        if (!value_append_text(run, out, text))
            return false;
    return true;
}

/* `head` is a number's sign and base, which the alignment = puts before the padding. */
static bool pad(Run *run, Span head, Span body, const FieldLayout *layout, char usual_align, Value *out) {
    int align = layout->align ? layout->align : usual_align;
    int64_t spare = MAX(layout->width - (int64_t)(head.size + characters_count(body)), 0);
    int64_t before = align == '>' ? spare : align == '^' ? spare / 2 : 0, between = align == '=' ? spare : 0;
    return append_copies(run, layout->fill, before, out) && value_append_text(run, out, head) &&
           append_copies(run, layout->fill, between, out) && value_append_text(run, out, body) &&
           append_copies(run, layout->fill, spare - before - between, out);
}

bool layout_text(Run *run, Span text, const FieldLayout *layout, Value *out) {
    if (layout->precision >= 0)
        text.size = characters_offset(text, (size_t)layout->precision);
    return pad(run, span_of(""), text, layout, '<', out);
}

bool layout_character(Run *run, int64_t code, const FieldLayout *layout, Value *out) {
    if (code < 0 || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        return run_fail(run, "cannot format %lld as a character", (long long)code);
    uint8_t bytes[UTF8_MAX_BYTES];
    size_t size = (size_t)utf8proc_encode_char((int32_t)code, bytes);
    return pad(run, span_of(""), (Span){(const char *)bytes, size}, layout, '>', out);
}

/* ---- Numbers ---- */

typedef struct {
    bool is_negative;
    char base;            /* the letter of a prefix such as 0x, or 0 */
    Span digits, tail;    /* the whole part, and all that follows it */
    int64_t least_digits; /* zeros make up the rest */
    int64_t group;        /* the digits between two separators */
} Number;

static bool put_number(Run *run, Number number, const FieldLayout *layout, Value *out) {
    const char *sign = number.is_negative ? "-" : layout->sign == '+' ? "+" : layout->sign == ' ' ? " " : "";
    char head[4];
    snprintf(head, sizeof head, "%s%s", sign, number.base ? (char[]){'0', number.base, 0} : "");
    int64_t given = (int64_t)number.digits.size, count = MAX(given, number.least_digits);
    if (layout->grouping && given > 0 && layout->align == '=' && span_is(layout->fill, "0")) {
        /* The zeros that pad it are grouped too. */
        int64_t room = layout->width - (int64_t)(strlen(head) + number.tail.size);
        count = MAX(count, room - (room - 1) / (number.group + 1));
    }
    Value body = value_text(span_of(""));
    for (int64_t left = count; left > 0; left--) {
        bool starts_group = layout->grouping && left < count && left % number.group == 0;
        const char *digit = left > given ? "0" : number.digits.data + given - left;
        if (!value_append_text(run, &body, (Span){&layout->grouping, starts_group}) ||
            !value_append_text(run, &body, (Span){digit, 1}))
            return false;
    }
    return value_append_text(run, &body, number.tail) && pad(run, span_of(head), body.text, layout, '>', out);
}

bool layout_integer(Run *run, int64_t integer, const FieldLayout *layout, Value *out) {
    char type = layout->type, digits[64], *end = digits + sizeof digits, *first = end;
    unsigned base = type == 'b' ? 2 : type == 'o' ? 8 : type == 'x' || type == 'X' ? 16 : 10;
    uint64_t size = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    for (; size > 0 || first == end; size /= base)
        *--first = (type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[size % base];
    Number number = {.is_negative = integer < 0,
                     .base = (char)(layout->is_alternate && base != 10 ? type : 0),
                     .digits = {first, (size_t)(end - first)},
                     .tail = span_of(""),
                     .least_digits = layout->precision,
                     .group = base == 10 ? 3 : 4};
    return put_number(run, number, layout, out);
}

typedef struct {
    char text[DBL_MAX_10_EXP + LAYOUT_MAX_DECIMALS + 16];
} RealText;

static void spell_fixed(double size, int decimals, bool is_alternate, RealText *out) {
    snprintf(out->text, sizeof out->text, is_alternate ? "%#.*f" : "%.*f", decimals, size);
}

static void spell_scientific(double size, int decimals, bool is_alternate, RealText *out) {
    snprintf(out->text, sizeof out->text, is_alternate ? "%#.*e" : "%.*e", decimals, size);
}

/* The type g, or no type, which is alike but keeps a decimal. glibc's own %#g loses digits where it rounds up
 * to a power of ten. */
static void spell_general(double size, int digits, const FieldLayout *layout, RealText *out) {
    spell_scientific(size, digits - 1, layout->is_alternate, out);
    int exponent = (int)strtol(strchr(out->text, 'e') + 1, NULL, 10), least_decimals = layout->type ? 0 : 1;
    bool is_fixed = exponent >= -4 && digits - 1 - exponent >= least_decimals;
    if (is_fixed)
        spell_fixed(size, digits - 1 - exponent, layout->is_alternate, out);
    char *point = strchr(out->text, '.'), *tail = strchrnul(out->text, 'e'), *end = tail;
    if (layout->is_alternate || !point)
        return;
    while (end[-1] == '0' && end > point + 1 + (is_fixed ? least_decimals : 0))
        end--;
    memmove(end == point + 1 ? point : end, tail, strlen(tail) + 1);
}

static bool spell_real(Run *run, double size, const FieldLayout *layout, RealText *out) {
    if (layout->precision > LAYOUT_MAX_DECIMALS)
        return run_fail(run, "a number's precision is past the limit of %d", LAYOUT_MAX_DECIMALS);
    char type = layout->type;
    int precision = layout->precision < 0 ? 6 : (int)layout->precision;
    if (!isfinite(size) || (!type && layout->precision < 0)) {
        Value shortest;
        if (!print_value(run, value_float(size), &shortest))
            return false;
        Span text = shortest.text;
        bool adds_point = layout->is_alternate && text.size > 1 && text.data[1] == 'e';
        snprintf(out->text, sizeof out->text, "%c%s%.*s", text.data[0], adds_point ? "." : "",
                 (int)text.size - 1, text.data + 1);
    } else if (!type || strchr("gGn", type))
        spell_general(size, MAX(precision, 1), layout, out);
    else
        (strchr("eE", type) ? spell_scientific : spell_fixed)(size, precision, layout->is_alternate, out);
    for (char *letter = out->text; type && strchr("EFG", type) && *letter; letter++)
        *letter = (char)utf8proc_toupper(*letter);
    if (type == '%')
        memcpy(out->text + strlen(out->text), "%", sizeof "%");
    return run_scan(run, sizeof out->text); /* printf may work out that many digits */
}

bool layout_real(Run *run, double real, const FieldLayout *layout, Value *out) {
    RealText spelled;
    if (!spell_real(run, fabs(layout->type == '%' ? 100 * real : real), layout, &spelled))
        return false;
    size_t whole = strspn(spelled.text, "0123456789");
    bool shows_zero = whole > 0 && strspn(spelled.text, "0.") == strspn(spelled.text, "0123456789.");
    Number number = {.is_negative =
                         signbit(real) && !isnan(real) && !(shows_zero && layout->drops_sign_of_zero),
                     .digits = {spelled.text, whole},
                     .tail = span_of(spelled.text + whole),
                     .group = 3};
    return put_number(run, number, layout, out);
}
