#include "text/calls/mender.h"

#include "text/calls/pattern.h"
#include "text/template/characters.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { RAW_QUOTE = 1, UNICODE_ESCAPE_BYTES = 6 };

void mender_escape(Span text, Tape *out) {
    static const char PLAIN[] = "\"\\\n\r\t", ESCAPED[] = "\"\\nrt";
    for (size_t i = 0; i < text.size; i++) {
        const char *plain = memchr(PLAIN, text.data[i], sizeof PLAIN - 1);
        char escape[8] = {text.data[i]};
        if (plain)
            snprintf(escape, sizeof escape, "\\%c", ESCAPED[plain - PLAIN]);
        else if ((unsigned char)text.data[i] < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)text.data[i]);
        tape_print(out, escape);
    }
}

/* ---- Words ---- */

static bool take_one(Span *text, const char *choices) {
    bool is_there = text->size > 0 && text->data[0] && strchr(choices, text->data[0]);
    *text = span_from(*text, is_there);
    return is_there;
}

static bool take_digits(Span *text) {
    size_t size = text->size;
    while (take_one(text, "0123456789")) {
    }
    return text->size < size;
}

static bool is_number(Span text) {
    take_one(&text, "-");
    if ((!take_one(&text, "0") && !take_digits(&text)) || (take_one(&text, ".") && !take_digits(&text)))
        return false;
    if (!take_one(&text, "eE"))
        return text.size == 0;
    take_one(&text, "+-");
    return take_digits(&text) && text.size == 0;
}

Span mender_read_word(Span word, unsigned *type) {
    static const char *const WORDS[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        *type = i == 0 ? MAY_BE_NULL : MAY_BE_BOOLEAN;
        if (span_is(word, WORDS[i][0]) || span_is(word, WORDS[i][1]))
            return span_of(WORDS[i][0]);
    }
    *type = is_number(word) ? MAY_BE_NUMBER : 0;
    return *type ? word : span_of("");
}

/* ---- Structure ---- */

static char closer(const Mender *mender) {
    Span closers = tape_span(&mender->closers);
    if (closers.size == 0)
        return 0;
    return closers.data[closers.size - 1];
}

static void mend(Mender *mender, const char *text, Tape *out) {
    mender->has_mended = true;
    tape_print(out, text);
}

static void put_gap(Mender *mender, Tape *out) {
    tape_put(out, tape_span(&mender->gap));
    tape_clear(&mender->gap);
    mender->has_comma = false;
}

/* Writes what must come before a key or a value, and says whether it is a key. */
static bool begin_item(Mender *mender, Tape *out) {
    if (mender->expects == EXPECT_COLON)
        mend(mender, ":", out);
    if (mender->expects == EXPECT_COMMA && !mender->has_comma)
        mend(mender, ",", out);
    put_gap(mender, out);
    bool is_key = mender->expects == EXPECT_KEY || (mender->expects == EXPECT_COMMA && closer(mender) == '}');
    mender->expects = is_key ? EXPECT_COLON : EXPECT_COMMA;
    return is_key;
}

static bool is_key_next(const Mender *mender) {
    return closer(mender) == '}' && (mender->expects == EXPECT_KEY || mender->expects == EXPECT_COMMA);
}

static void end_word(Mender *mender, Tape *out) {
    if (mender->word.bytes.size == 0)
        return;
    Span word = tape_span(&mender->word), bare = word;
    while (pattern_is_blank(bare.data[bare.size - 1]))
        bare.size--;
    Span value = begin_item(mender, out) ? span_of("") : mender_read_word(bare, &(unsigned){0});
    mender->has_mended |= !span_equals(value, bare);
    tape_put(out, value);
    if (value.size == 0) {
        tape_print(out, "\"");
        mender_escape(bare, out);
        tape_print(out, "\"");
    }
    tape_put(&mender->gap, span_from(word, bare.size));
    tape_clear(&mender->word);
}

static void open_value(Mender *mender, char bracket, Tape *out) {
    if (begin_item(mender, out))
        mend(mender, "\"\":", out);
    tape_put_byte(out, bracket);
    tape_put_byte(&mender->closers, bracket == '{' ? '}' : ']');
    mender->expects = bracket == '{' ? EXPECT_KEY : EXPECT_VALUE;
}

static void close_value(Mender *mender, Tape *out) {
    if (mender->has_comma) {
        mender->has_mended = true;
        tape_clear(&mender->gap);
    }
    put_gap(mender, out);
    if (closer(mender) == '}' && !is_key_next(mender))
        mend(mender, mender->expects == EXPECT_COLON ? ":null" : "null", out);
    tape_put_byte(out, closer(mender));
    mender->closers.bytes.size -= mender->closers.bytes.size > 0;
    mender->expects = EXPECT_COMMA;
    mender->is_done = mender->closers.bytes.size == 0;
}

static void push_separator(Mender *mender, char byte, Tape *out) {
    if (byte == ':' && mender->expects == EXPECT_COLON) {
        put_gap(mender, out);
        tape_put_byte(out, byte);
        mender->expects = EXPECT_VALUE;
    } else if (byte == ',' && mender->expects == EXPECT_COMMA && !mender->has_comma) {
        tape_put_byte(&mender->gap, byte);
        mender->has_comma = true;
    } else {
        mender->has_mended = true;
    }
}

/* ---- Strings ---- */

static void open_string(Mender *mender, char quote, Tape *out) {
    begin_item(mender, out);
    tape_print(out, "\"");
    mender->quote = quote;
    mender->has_mended |= quote != '"';
}

/* A backslash that begins no escape stands for itself. */
static void drop_escape(Mender *mender, Tape *out) {
    mender->has_mended |= mender->word.bytes.size > 0;
    mender_escape(tape_span(&mender->word), out);
    tape_clear(&mender->word);
}

static void close_string(Mender *mender, Tape *out) {
    drop_escape(mender, out);
    tape_print(out, "\"");
    mender->quote = 0;
}

/* False if the byte is no part of the escape. */
static bool push_escaped(Mender *mender, char byte, Tape *out) {
    bool is_second = mender->word.bytes.size == 1;
    if (is_second && byte == '\'') {
        tape_clear(&mender->word);
        mend(mender, "'", out);
        return true;
    }
    if (is_second ? !byte || !strchr("\"\\/bfnrtu", byte) : !isxdigit((unsigned char)byte)) {
        drop_escape(mender, out);
        return false;
    }
    tape_put_byte(&mender->word, byte);
    if (is_second ? byte != 'u' : mender->word.bytes.size == UNICODE_ESCAPE_BYTES) {
        tape_put(out, tape_span(&mender->word));
        tape_clear(&mender->word);
    }
    return true;
}

static void push_in_string(Mender *mender, char byte, Tape *out) {
    bool is_raw = mender->quote == RAW_QUOTE;
    if (mender->word.bytes.size > 0 && push_escaped(mender, byte, out))
        return;
    if (!is_raw && byte == mender->quote) {
        close_string(mender, out);
    } else if (!is_raw && byte == '\\') {
        tape_put_byte(&mender->word, byte);
    } else {
        mender->has_mended |= (unsigned char)byte < ' ';
        mender_escape((Span){&byte, 1}, out);
    }
}

/* ---- The whole ---- */

void mender_push(Mender *mender, char byte, Tape *out) {
    if (mender->is_done) {
        mender->has_mended |= !pattern_is_blank(byte);
    } else if (mender->quote) {
        push_in_string(mender, byte, out);
    } else if (!byte || !strchr("{}[]:,\"'", byte)) {
        bool is_gap = pattern_is_blank(byte) && mender->word.bytes.size == 0;
        tape_put_byte(is_gap ? &mender->gap : &mender->word, byte);
    } else {
        end_word(mender, out);
        if (byte == '{' || byte == '[') {
            open_value(mender, byte, out);
        } else if (byte == '}' || byte == ']') {
            mender->has_mended |= byte != closer(mender);
            close_value(mender, out);
        } else if (byte == ':' || byte == ',') {
            push_separator(mender, byte, out);
        } else {
            open_string(mender, byte, out);
        }
    }
    out->has_failed |= mender->closers.has_failed || mender->gap.has_failed || mender->word.has_failed;
}

void mender_push_raw_quote(Mender *mender, Tape *out) {
    if (mender->quote) {
        close_string(mender, out);
    } else {
        end_word(mender, out);
        open_string(mender, RAW_QUOTE, out);
    }
}

void mender_finish(Mender *mender, Tape *out) {
    mender->has_mended |= !mender->is_done;
    if (mender->quote)
        close_string(mender, out);
    end_word(mender, out);
    while (!mender->is_done)
        close_value(mender, out);
}

void mender_reset(Mender *mender) {
    *mender = (Mender){.closers = mender->closers, .gap = mender->gap, .word = mender->word};
    tape_clear(&mender->closers);
    tape_clear(&mender->gap);
    tape_clear(&mender->word);
}

void mender_free(Mender *mender) {
    free(mender->closers.bytes.data);
    free(mender->gap.bytes.data);
    free(mender->word.bytes.data);
}
