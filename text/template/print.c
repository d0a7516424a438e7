#include "text/template/print.h"

#include "text/template/sort.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { FLOAT_STEPS = 50 }; /* finding the shortest digits takes as long as this many */

typedef struct {
    Run *run;
    const JsonStyle *json; /* NULL for repr() */
    int level;
    Value text;
} Printer;

/* How one character or number is written. */
typedef struct {
    char text[40];
} Spelling;

static bool put_span(Printer *printer, Span text) {
    return value_append_text(printer->run, &printer->text, text);
}

static bool put(Printer *printer, const char *text) {
    return put_span(printer, span_of(text));
}

/* The fewest digits that read back as the same number. */
static Spelling spell_float(double real) {
    Spelling out;
    int decimals = 0;
    for (; snprintf(out.text, sizeof out.text, "%.*e", decimals, real) && strtod(out.text, NULL) != real;)
        decimals++;
    int exponent = (int)strtol(strchr(out.text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(out.text, sizeof out.text, "%.*f", MAX(decimals - exponent, 1), real);
    return out;
}

static bool put_float(Printer *printer, double real) {
    if (isnan(real))
        return put(printer, printer->json ? "NaN" : "nan");
    if (isinf(real))
        return put(printer, real < 0 ? "-" : "") && put(printer, printer->json ? "Infinity" : "inf");
    return run_step(printer->run, FLOAT_STEPS) && put(printer, spell_float(real).text);
}

/* ---- Strings. An empty spelling leaves the character as it is ---- */

typedef Spelling Escape(int32_t code, char quote);

static Spelling escape_by_letter(int32_t code, char quote, const char *controls, const char *letters) {
    const char *control = code > 0 && code < ' ' ? strchr(controls, code) : NULL;
    if (control)
        return (Spelling){{'\\', letters[control - controls]}};
    return code == '\\' || code == quote ? (Spelling){{'\\', (char)code}} : (Spelling){""};
}

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static Spelling escape_by_number(int32_t code) {
    Spelling out;
    snprintf(out.text, sizeof out.text,
             code < 0x100     ? "\\x%02x"
             : code < 0x10000 ? "\\u%04x"
                              : "\\U%08x",
             code);
    return out;
}

static Spelling escape_python(int32_t code, char quote) {
    Spelling out = escape_by_letter(code, quote, "\n\r\t", "nrt");
    return out.text[0] || is_printable(code) ? out : escape_by_number(code);
}

static Spelling escape_past_ascii(int32_t code, char quote) {
    (void)quote;
    return code < 0x80 ? (Spelling){""} : escape_by_number(code);
}

static Spelling escape_json(int32_t code, char quote) {
    Spelling out = escape_by_letter(code, quote, "\n\r\t\b\f", "nrtbf");
    if (!out.text[0] && code < ' ')
        snprintf(out.text, sizeof out.text, "\\u%04x", code);
    return out;
}

static Spelling escape_json_ascii(int32_t code, char quote) {
    Spelling out = escape_json(code, quote);
    if (code >= 0x10000)
        snprintf(out.text, sizeof out.text, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    else if (code > '~')
        snprintf(out.text, sizeof out.text, "\\u%04x", code);
    return out;
}

static Spelling escape_html(int32_t code, char quote) {
    (void)quote;
    switch (code) {
    case '&': return (Spelling){"&amp;"};
    case '<': return (Spelling){"&lt;"};
    case '>': return (Spelling){"&gt;"};
    case '"': return (Spelling){"&#34;"};
    case '\'': return (Spelling){"&#39;"};
    default: return (Spelling){""};
    }
}

static bool put_escaped(Printer *printer, Span text, Escape *escape, char quote) {
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        Utf8Char next = utf8_at(text, at);
        Spelling spelling = escape(next.code, quote);
        if (spelling.text[0]) {
            if (!put_span(printer, span_slice(text, written, at)) || !put(printer, spelling.text))
                return false;
            written = at + next.size;
        }
        at += next.size;
    }
    return put_span(printer, span_from(text, written));
}

static bool put_string(Printer *printer, Span text) {
    const JsonStyle *json = printer->json;
    bool doubled = json || (memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size));
    const char *quote = doubled ? "\"" : "'";
    Escape *escape = !json ? escape_python : json->ensure_ascii ? escape_json_ascii : escape_json;
    return put(printer, quote) && put_escaped(printer, text, escape, *quote) && put(printer, quote);
}

/* ---- Lists and maps ---- */

static bool put_value(Printer *printer, Value value);

static bool put_new_line(Printer *printer) {
    if (!printer->json || !printer->json->has_indent)
        return true;
    bool ok = put(printer, "\n") && run_step(printer->run, (size_t)printer->level);
    for (int i = 0; ok && i < printer->level; i++)
        ok = put_span(printer, printer->json->indent);
    return ok;
}

static bool put_entry(Printer *printer, const Value *entry) {
    const char *quote = printer->json && entry[0].kind != VALUE_TEXT ? "\"" : "";
    return put(printer, quote) && put_value(printer, entry[0]) && put(printer, quote) &&
           put_span(printer, printer->json ? printer->json->key_separator : span_of(": ")) &&
           put_value(printer, entry[1]);
}

static bool put_container(Printer *printer, Value all) {
    const JsonStyle *json = printer->json;
    bool is_map = all.kind == VALUE_MAP, is_tuple = all.kind == VALUE_TUPLE && !json;
    if (is_map && json && json->sort_keys && !sort_map(printer->run, all, &all))
        return false;
    bool ok = put(printer, is_map ? "{" : is_tuple ? "(" : "[");
    printer->level++;
    for (size_t i = 0; ok && i < all.count; i++)
        ok = (i == 0 || put_span(printer, json ? json->item_separator : span_of(", "))) &&
             put_new_line(printer) &&
             (is_map ? put_entry(printer, &all.items[2 * i]) : put_value(printer, all.items[i]));
    printer->level--;
    return ok && (all.count == 0 || put_new_line(printer)) &&
           put(printer, is_map           ? "}"
                        : !is_tuple      ? "]"
                        : all.count == 1 ? ",)"
                                         : ")");
}

static bool put_value(Printer *printer, Value value) {
    static const char *const TRUTHS[2][2] = {{"False", "True"}, {"false", "true"}};
    Spelling digits;
    switch (value.kind) {
    case VALUE_NONE: return put(printer, printer->json ? "null" : "None");
    case VALUE_BOOL: return put(printer, TRUTHS[printer->json != NULL][value.integer]);
    case VALUE_INT:
        snprintf(digits.text, sizeof digits.text, "%" PRId64, value.integer);
        return put(printer, digits.text);
    case VALUE_FLOAT: return put_float(printer, value.real);
    case VALUE_TEXT: return put_string(printer, value.text);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_MAP: return run_leave(printer->run, run_enter(printer->run) && put_container(printer, value));
    default:
        if (value.kind == VALUE_UNDEFINED && !printer->json)
            return put(printer, "Undefined");
        return run_fail(printer->run, "writing %s as %s is not supported", value_describe(value).text,
                        printer->json ? "JSON" : "text");
    }
}

bool print_json(Run *run, Value value, const JsonStyle *style, Value *out) {
    Printer printer = {.run = run, .json = style, .text = value_text(span_of(""))};
    return put_value(&printer, value) && value_give(out, printer.text);
}

bool print_value(Run *run, Value value, Value *out) {
    if (value.kind == VALUE_TEXT || value.kind == VALUE_UNDEFINED)
        return value_give(out, value.kind == VALUE_TEXT ? value : value_text(span_of("")));
    Printer printer = {.run = run, .text = value_text(span_of(""))};
    return put_value(&printer, value) && value_give(out, printer.text);
}

bool print_converted(Run *run, Value value, char conversion, Value *out) {
    if (conversion == 's')
        return print_value(run, value, out);
    Printer repr = {.run = run, .text = value_text(span_of(""))}, ascii = repr;
    if (!put_value(&repr, value))
        return false;
    if (conversion == 'r')
        return value_give(out, repr.text);
    return put_escaped(&ascii, repr.text.text, escape_past_ascii, 0) && value_give(out, ascii.text);
}

bool print_markup(Run *run, Value value, Value *out) {
    if (value.is_markup)
        return value_give(out, value);
    Printer printer = {.run = run, .text = value_text(span_of(""))};
    printer.text.is_markup = true;
    return print_value(run, value, &value) && put_escaped(&printer, value.text, escape_html, 0) &&
           value_give(out, printer.text);
}
