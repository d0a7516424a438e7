#include "text/calls/arguments.h"

#include "text/template/characters.h"
#include "text/tokenizer/stream.h"

#include <ctype.h>
#include <stdlib.h>

/* A value that may be a string is taken for one when it is longer than this, unless it is nested. */
enum { LONGEST_WORD = sizeof "false \n", LONGEST_NUMBER = 400 };

void arguments_begin(ArgumentReader *reader, const Syntax *syntax, const Tool *tool) {
    reader->syntax = syntax;
    reader->tool = tool;
    reader->place = syntax->calls.arguments == ARGUMENTS_TAGGED ? AT_TAG : AT_BRACE;
    reader->has_members = false;
    mender_reset(&reader->mender);
}

void arguments_free(ArgumentReader *reader) {
    mender_free(&reader->mender);
    free(reader->held.bytes.data);
}

/* Takes one byte. A mark that has no meaning here is data, and is spelled out. */
static Span take_data(const ArgumentReader *reader, MatchCursor *cursor) {
    const char *byte = &cursor->text.data[cursor->at++];
    return pattern_is_code(*byte)
               ? text_stream_token(reader->syntax->tokenizer, syntax_token(reader->syntax, *byte))
               : (Span){byte, 1};
}

static void mend_all(Mender *mender, Span text, Tape *out) {
    for (size_t i = 0; i < text.size; i++)
        mender_push(mender, text.data[i], out);
}

/* Each step is false if it needs more text. */

/* ---- Objects ---- */

static bool step_to_brace(ArgumentReader *reader, MatchCursor *cursor, Tape *out) {
    char byte = cursor->text.data[cursor->at];
    if (pattern_is_blank(byte)) {
        cursor->at++;
    } else {
        reader->place = byte == '{' ? AT_OBJECT : AT_END;
        tape_print(out, byte == '{' ? "" : "{}");
    }
    return true;
}

/* Whether the call ends here, though the object is still open. Braced arguments that are held to a schema are
 * JSON. */
static MatchVerdict find_early_end(const ArgumentReader *reader, MatchCursor cursor) {
    const CallFormat *format = &reader->syntax->calls;
    char byte = cursor.text.data[cursor.at];
    if (format->arguments == ARGUMENTS_BRACED && !reader->tool->is_held)
        return pattern_match(&cursor, format->tail, GAPS_WIDE, "");
    return !reader->mender.quote && (byte == '<' || pattern_is_code(byte)) ? MATCH_YES : MATCH_NO;
}

static bool step_in_object(ArgumentReader *reader, MatchCursor *cursor, Tape *out) {
    const char *quote = reader->mender.quote == '"' ? NULL : reader->syntax->calls.quote;
    MatchVerdict ends = find_early_end(reader, *cursor);
    MatchVerdict quotes = quote && ends == MATCH_NO ? pattern_match(cursor, quote, GAPS_WIDE, "") : MATCH_NO;
    if (ends == MATCH_UNDECIDED || quotes == MATCH_UNDECIDED)
        return false;
    if (ends == MATCH_YES)
        mender_finish(&reader->mender, out);
    else if (quotes == MATCH_YES)
        mender_push_raw_quote(&reader->mender, out);
    else
        mend_all(&reader->mender, take_data(reader, cursor), out);
    reader->place = reader->mender.is_done ? AT_END : AT_OBJECT;
    return true;
}

/* ---- Tagged values ---- */

static unsigned nested_type(char first) {
    if (first == '{')
        return MAY_BE_OBJECT;
    return first == '[' ? MAY_BE_ARRAY : 0;
}

/* Whether a value that starts so may still be something other than a string. */
static bool may_be_other(unsigned types, Span start) {
    char first = start.data[0];
    if (first == '-' || isdigit((unsigned char)first))
        return (types & MAY_BE_NUMBER) && start.size <= LONGEST_NUMBER;
    if (first && strchr("nNtTfF", first))
        return (types & (tolower(first) == 'n' ? MAY_BE_NULL : MAY_BE_BOOLEAN)) && start.size <= LONGEST_WORD;
    return types & nested_type(first);
}

static void begin_string(ArgumentReader *reader, Tape *out) {
    reader->kind = TAGGED_STRING;
    tape_print(out, "\"");
    mender_escape(tape_span(&reader->held), out);
}

static void add_to_value(ArgumentReader *reader, Span data, Tape *out) {
    if (reader->kind == TAGGED_STRING) {
        mender_escape(data, out);
        return;
    }
    if (reader->kind == TAGGED_NESTED) {
        mend_all(&reader->mender, data, out);
        return;
    }
    reader->blanks += reader->blanks == reader->held.bytes.size && pattern_is_blank(data.data[0]);
    tape_put(&reader->held, data);
    Span start = span_from(tape_span(&reader->held), reader->blanks);
    if (start.size == 0)
        return;
    if (reader->types & MAY_BE_STRING) {
        if (!may_be_other(reader->types, start))
            begin_string(reader, out);
    } else if (nested_type(start.data[0])) {
        reader->kind = TAGGED_NESTED;
        mend_all(&reader->mender, start, out);
    }
}

static bool is_nested_json(Mender *mender, Span text) {
    if (text.size == 0 || !nested_type(text.data[0]))
        return false;
    Tape copy = {0};
    mend_all(mender, text, &copy);
    free(copy.bytes.data);
    return mender->is_done && !mender->has_mended;
}

/* A value that was held whole is JSON if it can be, and else a string. */
static void write_held_value(ArgumentReader *reader, Tape *out) {
    Span value = span_from(tape_span(&reader->held), reader->blanks);
    while (value.size > 0 && pattern_is_blank(value.data[value.size - 1]))
        value.size--;
    unsigned type;
    Span word = mender_read_word(value, &type);
    if (word.size > 0)
        tape_put(out, word);
    else if (is_nested_json(&reader->mender, value))
        tape_put(out, value);
    else
        begin_string(reader, out);
}

static void end_value(ArgumentReader *reader, Tape *out) {
    if (reader->kind == TAGGED_UNKNOWN)
        write_held_value(reader, out);
    if (reader->kind == TAGGED_NESTED)
        mender_finish(&reader->mender, out);
    tape_print(out, reader->kind == TAGGED_STRING ? "\"" : "");
    reader->place = AT_TAG;
}

/* A closing tag counts only before the next tag, since a file's text may well have one. */
static bool step_in_value(ArgumentReader *reader, MatchCursor *cursor, Tape *out) {
    const Syntax *syntax = reader->syntax;
    MatchCursor close = *cursor;
    close.at += syntax->calls.tags.pads && close.text.data[close.at] == '\n';
    MatchCursor ahead = close;
    MatchVerdict ends = pattern_match(&ahead, syntax->to_key, GAPS_NARROW, "");
    if (ends == MATCH_NO)
        ends = pattern_match(&ahead, syntax->to_end, GAPS_NARROW, "");
    if (ends == MATCH_NO)
        add_to_value(reader, take_data(reader, cursor), out);
    if (ends == MATCH_YES) {
        pattern_match(&close, syntax->calls.tags.close, GAPS_WIDE, "");
        *cursor = close;
        end_value(reader, out);
    }
    return ends != MATCH_UNDECIDED;
}

static bool step_over_padding(ArgumentReader *reader, MatchCursor *cursor) {
    cursor->at += reader->syntax->calls.tags.pads && cursor->text.data[cursor->at] == '\n';
    reader->place = AT_VALUE;
    return true;
}

/* ---- Tagged keys ---- */

static void begin_value(ArgumentReader *reader, unsigned types, Tape *out) {
    tape_print(out, reader->has_members ? ", \"" : "{\"");
    mender_escape(tape_span(&reader->held), out);
    tape_print(out, "\": ");
    tape_clear(&reader->held);
    mender_reset(&reader->mender);
    reader->has_members = true;
    reader->types = types;
    reader->kind = TAGGED_UNKNOWN;
    reader->blanks = 0;
    reader->place = AT_PADDING;
    if (types == MAY_BE_STRING)
        begin_string(reader, out);
}

static bool step_in_key(ArgumentReader *reader, MatchCursor *cursor, Tape *out) {
    const ArgumentTags *tags = &reader->syntax->calls.tags;
    MatchVerdict string = pattern_match(cursor, tags->string, GAPS_WIDE, "");
    MatchVerdict other =
        tags->other && string == MATCH_NO ? pattern_match(cursor, tags->other, GAPS_WIDE, "") : MATCH_NO;
    if (string == MATCH_UNDECIDED || other == MATCH_UNDECIDED)
        return false;
    if (other == MATCH_YES)
        begin_value(reader, MAY_BE_ANYTHING & ~MAY_BE_STRING, out);
    else if (string == MATCH_NO)
        tape_put(&reader->held, take_data(reader, cursor));
    else if (tags->other)
        begin_value(reader, MAY_BE_STRING, out);
    else
        begin_value(reader, tools_argument_types(reader->tool, tape_span(&reader->held)), out);
    return true;
}

static bool step_to_tag(ArgumentReader *reader, MatchCursor *cursor, Tape *out) {
    const ArgumentTags *tags = &reader->syntax->calls.tags;
    MatchVerdict opens = pattern_match(cursor, tags->open, GAPS_WIDE, "");
    MatchVerdict ends = opens == MATCH_NO ? pattern_match(cursor, tags->end, GAPS_WIDE, "") : MATCH_NO;
    if (opens == MATCH_UNDECIDED || ends == MATCH_UNDECIDED)
        return false;
    if (opens == MATCH_YES) {
        tape_clear(&reader->held);
        reader->place = AT_KEY;
    } else if (ends == MATCH_YES) {
        tape_print(out, reader->has_members ? "}" : "{}");
        reader->place = AT_END;
    } else {
        cursor->at++;
    }
    return true;
}

static bool step(ArgumentReader *reader, MatchCursor *cursor, Tape *out) {
    switch (reader->place) {
    case AT_BRACE: return step_to_brace(reader, cursor, out);
    case AT_OBJECT: return step_in_object(reader, cursor, out);
    case AT_TAG: return step_to_tag(reader, cursor, out);
    case AT_KEY: return step_in_key(reader, cursor, out);
    case AT_PADDING: return step_over_padding(reader, cursor);
    case AT_VALUE: return step_in_value(reader, cursor, out);
    default: return false;
    }
}

size_t arguments_read(ArgumentReader *reader, Span text, Tape *out) {
    MatchCursor cursor = {.text = text};
    while (cursor.at < text.size && step(reader, &cursor, out)) {
    }
    out->has_failed |= reader->held.has_failed;
    return cursor.at;
}
