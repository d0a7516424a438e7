#include "text/tokenizer/pattern.h"

#include "text/digest.h"
#include "text/tokenizer/oniguruma.h"
#include "text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#define MAX_PATTERN_BYTES (8 * KIB)
#define MAX_HEAP_KIB (256 * 1024)

/* PCRE2's own limit starts afresh at each position, so it lets quadratic time through. Instead a callout
 * before each item of the pattern charges for the item and for the distance moved. */
#define WORK_PER_BYTE 256

struct Pattern {
    pcre2_code *code;
    uint64_t digest;
};

struct Scanner {
    pcre2_match_data *data;
    pcre2_match_context *context;
    size_t work_left;
    size_t position; /* at the last callout */
};

static pcre2_code *compile_code(Span source, uint32_t options, Error *err) {
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context) {
        error_no_memory(err);
        return NULL;
    }
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    int status;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source.data, source.size, options | PCRE2_UTF, &status, &offset, context);
    pcre2_compile_context_free(context);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(status, reason, sizeof reason);
        error_input(err, "the pattern is not valid: %s", (const char *)reason);
    }
    return code;
}

static Pattern *compile(Span source, uint32_t options, Error *err) {
    pcre2_code *code = compile_code(source, options, err);
    if (!code)
        return NULL;
    Pattern *pattern = malloc(sizeof *pattern);
    if (!pattern) {
        pcre2_code_free(code);
        error_no_memory(err);
        return NULL;
    }
    (void)pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where this fails, the interpreter serves */
    *pattern = (Pattern){code, digest_bytes(options, source)};
    return pattern;
}

Pattern *pattern_from_regex(Span regex, Error *err) {
    ByteBuffer source = {0};
    Pattern *pattern = NULL;
    if (oniguruma_translate(regex, &source, err))
        pattern = compile(buffer_span(&source), PCRE2_MULTILINE | PCRE2_AUTO_CALLOUT, err);
    free(source.data);
    return pattern;
}

Pattern *pattern_from_literal(Span literal, Error *err) {
    return compile(literal, PCRE2_LITERAL, err);
}

Pattern *pattern_from_step(const json_t *step, Error *err) {
    enum { MAX_LITERAL_BYTES = 256 };
    const json_t *pattern = json_member(step, "pattern");
    Span text;
    if (json_member(pattern, "String"))
        return field_text(pattern, "String", 1, MAX_LITERAL_BYTES, &text, err)
                   ? pattern_from_literal(text, err)
                   : NULL;
    return field_text(pattern, "Regex", 1, MAX_PATTERN_BYTES, &text, err) ? pattern_from_regex(text, err)
                                                                          : NULL;
}

void pattern_free(Pattern *pattern) {
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

uint64_t pattern_digest(uint64_t digest, const Pattern *pattern) {
    return digest_number(digest, pattern ? pattern->digest : 0);
}

bool pattern_may_match_nothing(const Pattern *pattern) {
    uint32_t may = 1;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &may);
    return may != 0;
}

static int charge_work(pcre2_callout_block *block, void *context) {
    Scanner *scanner = context;
    size_t now = block->current_position;
    size_t work = 1 + MAX(now, scanner->position) - MIN(now, scanner->position);
    if (work > scanner->work_left)
        return PCRE2_ERROR_CALLOUT;
    scanner->work_left -= work;
    scanner->position = now;
    return 0;
}

Scanner *scanner_create(Error *err) {
    Scanner *scanner = calloc(1, sizeof *scanner);
    if (scanner) {
        scanner->data = pcre2_match_data_create(1, NULL);
        scanner->context = pcre2_match_context_create(NULL);
    }
    if (!scanner || !scanner->data || !scanner->context) {
        scanner_free(scanner);
        error_no_memory(err);
        return NULL;
    }
    scanner->work_left = 64 * KIB;
    pcre2_set_callout(scanner->context, charge_work, scanner);
    pcre2_set_match_limit(scanner->context, UINT32_MAX);
    pcre2_set_heap_limit(scanner->context, MAX_HEAP_KIB);
    return scanner;
}

void scanner_free(Scanner *scanner) {
    if (!scanner)
        return;
    pcre2_match_data_free(scanner->data);
    pcre2_match_context_free(scanner->context);
    free(scanner);
}

Scan scan_start(const Pattern *pattern, Scanner *scanner, Span text) {
    scanner->work_left += WORK_PER_BYTE * text.size;
    return (Scan){.pattern = pattern, .scanner = scanner, .text = text};
}

static int search_with(const Scan *scan, size_t from, uint32_t options) {
    scan->scanner->position = from;
    return pcre2_match(scan->pattern->code, (PCRE2_SPTR)scan->text.data, scan->text.size, from,
                       options | PCRE2_NO_UTF_CHECK, scan->scanner->data, scan->scanner->context);
}

/* A long repeat of a group overflows the compiled code's small stack. The interpreter uses the heap. */
static int search(const Scan *scan, size_t from) {
    int status = search_with(scan, from, 0);
    return status == PCRE2_ERROR_JIT_STACKLIMIT ? search_with(scan, from, PCRE2_NO_JIT) : status;
}

bool scan_next(Scan *scan, ScanStep *out, Error *err) {
    Span text = scan->text;
    const size_t *bounds = pcre2_get_ovector_pointer(scan->scanner->data);
    int status = search(scan, scan->at);
    /* An empty match does not count where the last match ended. */
    if (status >= 0 && scan->after_match && bounds[1] == scan->at)
        status = scan->at < text.size ? search(scan, scan->at + utf8_at(text, scan->at).size)
                                      : PCRE2_ERROR_NOMATCH;
    if (status == PCRE2_ERROR_NOMEMORY)
        return error_no_memory(err);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH)
        return error_input(err, "the tokenizer's pattern takes too much work on this text. Send the text as "
                                "token ids, or simplify the pattern");

    bool found = status >= 0;
    size_t begin = found ? bounds[0] : text.size, end = found ? bounds[1] : text.size;
    *out = (ScanStep){span_slice(text, scan->at, begin), span_slice(text, begin, end), found};
    scan->at = end;
    scan->after_match = true;
    return true;
}
