#include "text/calls/sorter.h"

#include "text/template/characters.h"

#include <stdlib.h>

void sorter_begin(Sorter *sorter, const Turn *turn, uint64_t id_key, PieceSink sink) {
    static const SorterState STATES[] = {[STARTS_FRESH] = SORTING_START,
                                         [STARTS_IN_THOUGHT] = SORTING_THOUGHT,
                                         [STARTS_IN_TEXT] = SORTING_TEXT};
    *sorter = (Sorter){.turn = turn,
                       .sink = sink,
                       .id_key = id_key,
                       .state = STATES[turn->start],
                       .thoughts = turn->start == STARTS_IN_THOUGHT,
                       .cursor.tools = &turn->tools};
}

void sorter_free(Sorter *sorter) {
    free(sorter->input.bytes.data);
    free(sorter->piece.bytes.data);
    free(sorter->blanks.bytes.data);
    free(sorter->early.bytes.data);
    free(sorter->source.bytes.data);
    arguments_free(&sorter->arguments);
}

/* ---- Giving pieces ---- */

static void give(Sorter *sorter) {
    if (sorter->piece.bytes.size > 0 && !sorter->piece.has_failed)
        sorter->sink.take(sorter->sink.context,
                          &(AnswerPiece){sorter->kind, tape_span(&sorter->piece), span_of("")});
    tape_clear(&sorter->piece);
}

static Tape *piece_of(Sorter *sorter, PieceKind kind) {
    if (kind != sorter->kind)
        give(sorter);
    sorter->kind = kind;
    return &sorter->piece;
}

static void give_call(Sorter *sorter, const Tool *tool) {
    const Turn *turn = sorter->turn;
    ByteBuffer id = {0};
    Error ignored;
    give(sorter);
    size_t number = turn->earlier_calls + (size_t)sorter->calls++;
    if (format_write_id(turn->syntax->calls.ids, tool->name, number, sorter->id_key, &id, &ignored))
        sorter->sink.take(sorter->sink.context, &(AnswerPiece){PIECE_CALL, tool->name, buffer_span(&id)});
    else
        sorter->piece.has_failed = true;
    free(id.data);
    tape_clear(&sorter->blanks);
    sorter->is_trimming = true;
}

static bool is_in_own_thought(const Sorter *sorter) {
    return sorter->state == SORTING_THOUGHT && sorter->turn->separates_thoughts;
}

/* After a mark, white space is dropped as far as its last newline, so that a first line keeps its
 * indentation. */
static void put_blanks(Sorter *sorter, Tape *out) {
    Span blanks = tape_span(&sorter->blanks);
    const char *newline = sorter->is_trimming ? memrchr(blanks.data, '\n', blanks.size) : NULL;
    tape_put(out, span_from(blanks, newline ? (size_t)(newline + 1 - blanks.data) : 0));
    tape_clear(&sorter->blanks);
    sorter->is_trimming = false;
}

static void put_prose(Sorter *sorter, Span text) {
    const Turn *turn = sorter->turn;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        bool may_be_claimed = sorter->state != SORTING_TEXT || sorter->is_trimming || turn_has_calls(turn);
        sorter->is_at_line = byte == '\n';
        if (pattern_is_blank(byte) && may_be_claimed) {
            tape_put_byte(&sorter->blanks, byte);
        } else if (!pattern_is_code(byte) || turn->keeps_special) {
            Tape *out = piece_of(sorter, is_in_own_thought(sorter) ? PIECE_THOUGHT : PIECE_TEXT);
            put_blanks(sorter, out);
            syntax_spell(turn->syntax, (Span){&byte, 1}, out);
        }
    }
}

static Span taken_since(const Sorter *sorter, size_t begin) {
    return span_slice(sorter->cursor.text, begin, sorter->cursor.at);
}

static bool take_prose(Sorter *sorter) {
    sorter->cursor.at++;
    put_prose(sorter, taken_since(sorter, sorter->cursor.at - 1));
    return true;
}

/* ---- Marks ---- */

static MatchVerdict match(Sorter *sorter, const char *pattern) {
    return pattern_match(&sorter->cursor, pattern, GAPS_WIDE, "");
}

/* A mark of thoughts and messages, which leads to the state `next`. `pattern` may be NULL. */
static MatchVerdict cross(Sorter *sorter, const char *pattern, SorterState next) {
    size_t begin = sorter->cursor.at;
    MatchVerdict verdict = pattern ? match(sorter, pattern) : MATCH_NO;
    if (verdict == MATCH_UNDECIDED && sorter->is_last) {
        bool is_markup = pattern_is_code(sorter->cursor.text.data[begin]) && sorter->turn->separates_thoughts;
        sorter->cursor.at = is_markup ? sorter->cursor.text.size : begin;
        return is_markup ? MATCH_YES : MATCH_NO;
    }
    if (verdict != MATCH_YES)
        return verdict;
    if (sorter->turn->separates_thoughts) {
        tape_clear(&sorter->blanks);
        sorter->is_trimming = !sorter->turn->is_constrained || !sorter->turn->syntax->thoughts.header;
    } else {
        put_prose(sorter, taken_since(sorter, begin));
    }
    sorter->state = next;
    sorter->thoughts += next == SORTING_THOUGHT;
    return MATCH_YES;
}

static void begin_call(Sorter *sorter, const CallShape *shape, size_t begin) {
    bool is_named = !*shape->late;
    sorter->shape = shape;
    sorter->state = shape->lacks_arguments ? SORTING_TAIL : SORTING_ARGUMENTS;
    if (is_named)
        give_call(sorter, sorter->cursor.tool);
    else
        tape_put(&sorter->source, taken_since(sorter, begin));
    if (shape->lacks_arguments)
        tape_print(piece_of(sorter, PIECE_ARGUMENTS), "{}");
    arguments_begin(&sorter->arguments, sorter->turn->syntax, sorter->cursor.tool);
}

/* `lead` and the head of a call. */
static MatchVerdict open_call(Sorter *sorter, const char *lead, GapWidth gaps) {
    const CallFormat *format = &sorter->turn->syntax->calls;
    size_t begin = sorter->cursor.at;
    for (const CallShape *shape = format->shapes; shape < format->shapes + FORMAT_MAX_SHAPES && shape->head;
         shape++) {
        MatchCursor cursor = sorter->cursor;
        MatchVerdict verdict = pattern_match(&cursor, lead, gaps, shape->head);
        if (verdict == MATCH_YES && shape->lacks_arguments) {
            MatchCursor ahead = cursor;
            verdict = pattern_match(&ahead, format->tail, GAPS_WIDE, "");
        }
        if (verdict == MATCH_YES) {
            sorter->cursor = cursor;
            begin_call(sorter, shape, begin);
        }
        if (verdict != MATCH_NO)
            return verdict;
    }
    return MATCH_NO;
}

static bool cut_short(Sorter *sorter) {
    sorter->cursor.at = sorter->cursor.text.size;
    sorter->is_cut_short = true;
    return true;
}

/* Whether the input, which is the start of an opening, holds the whole of its first mark. An opening that is
 * bare JSON has none, but is no use as text either. */
static bool has_first_mark(const Sorter *sorter, const char *opening) {
    const char *end = opening;
    while (end[1] && !pattern_is_code(*end) && !strchr(">]=[{", *end))
        end++;
    return sorter->cursor.text.size - sorter->cursor.at > (size_t)(end - opening);
}

static MatchVerdict open_calls(Sorter *sorter) {
    const Turn *turn = sorter->turn;
    bool is_start = sorter->state == SORTING_START;
    if (!turn_has_calls(turn) || (turn->is_constrained && !is_start))
        return MATCH_NO;
    for (size_t i = 0; i < FORMAT_MAX_OPENINGS && turn->syntax->calls.openings[i].pattern; i++) {
        CallOpening opening = turn->syntax->calls.openings[i];
        bool is_placed = is_start || opening.place == OPENS_ANYWHERE ||
                         (opening.place == OPENS_LINE && sorter->is_at_line);
        if (!is_placed || opening.pattern[0] != sorter->cursor.text.data[sorter->cursor.at])
            continue;
        MatchVerdict verdict = open_call(sorter, opening.pattern, GAPS_NARROW);
        if (verdict == MATCH_UNDECIDED && sorter->is_last) {
            if (!sorter->is_natural && has_first_mark(sorter, opening.pattern) && cut_short(sorter))
                return MATCH_YES;
        } else if (verdict != MATCH_NO) {
            return verdict;
        }
    }
    return MATCH_NO;
}

/* ---- Steps. Each is false if it needs more text ---- */

static bool step_at_start(Sorter *sorter) {
    const ThoughtFormat *thoughts = &sorter->turn->syntax->thoughts;
    if (pattern_is_blank(sorter->cursor.text.data[sorter->cursor.at]))
        return take_prose(sorter);
    MatchVerdict verdict = open_calls(sorter);
    if (verdict == MATCH_NO && (sorter->thoughts == 0 || thoughts->resume))
        verdict = cross(sorter, thoughts->open, SORTING_THOUGHT);
    if (verdict == MATCH_NO)
        verdict = cross(sorter, thoughts->resume, SORTING_START);
    if (verdict == MATCH_NO)
        verdict = cross(sorter, thoughts->header, SORTING_TEXT);
    if (verdict == MATCH_NO)
        sorter->state = SORTING_TEXT;
    return verdict != MATCH_UNDECIDED;
}

static bool step_in_thought(Sorter *sorter) {
    MatchVerdict verdict = cross(sorter, sorter->turn->syntax->thoughts.close, SORTING_START);
    return verdict == MATCH_NO ? take_prose(sorter) : verdict == MATCH_YES;
}

static bool step_in_text(Sorter *sorter) {
    const ThoughtFormat *thoughts = &sorter->turn->syntax->thoughts;
    MatchVerdict verdict = open_calls(sorter);
    if (verdict == MATCH_NO && thoughts->resume)
        verdict = cross(sorter, thoughts->close, SORTING_START);
    return verdict == MATCH_NO ? take_prose(sorter) : verdict == MATCH_YES;
}

static bool step_in_arguments(Sorter *sorter) {
    MatchCursor *cursor = &sorter->cursor;
    bool is_named = !*sorter->shape->late;
    size_t begin = cursor->at;
    cursor->at += arguments_read(&sorter->arguments, span_from(cursor->text, begin),
                                 is_named ? piece_of(sorter, PIECE_ARGUMENTS) : &sorter->early);
    if (!is_named)
        tape_put(&sorter->source, taken_since(sorter, begin));
    if (sorter->arguments.place != AT_END)
        return false;
    sorter->state = is_named ? SORTING_TAIL : SORTING_LATE_NAME;
    return true;
}

/* What turns out to have no name is text after all. */
static bool step_to_late_name(Sorter *sorter) {
    MatchVerdict verdict = match(sorter, sorter->shape->late);
    if (verdict == MATCH_UNDECIDED)
        return false;
    sorter->state = verdict == MATCH_YES ? SORTING_TAIL : SORTING_TEXT;
    if (verdict == MATCH_YES) {
        give_call(sorter, sorter->cursor.tool);
        tape_put(piece_of(sorter, PIECE_ARGUMENTS), tape_span(&sorter->early));
    } else {
        put_prose(sorter, tape_span(&sorter->source));
    }
    tape_clear(&sorter->early);
    tape_clear(&sorter->source);
    return true;
}

/* Braced arguments last until their tail, as they do in the grammar. */
static bool step_in_tail(Sorter *sorter) {
    const CallFormat *format = &sorter->turn->syntax->calls;
    MatchVerdict verdict = match(sorter, format->tail);
    if (verdict == MATCH_NO && format->arguments == ARGUMENTS_BRACED)
        sorter->cursor.at++;
    else if (verdict != MATCH_UNDECIDED)
        sorter->state = SORTING_AFTER_CALL;
    return verdict != MATCH_UNDECIDED;
}

static bool step_after_call(Sorter *sorter) {
    const CallFormat *format = &sorter->turn->syntax->calls;
    MatchVerdict verdict = format->again ? open_call(sorter, format->again, GAPS_WIDE) : MATCH_NO;
    if (verdict != MATCH_NO)
        return verdict == MATCH_YES;
    if (match(sorter, format->close) == MATCH_UNDECIDED)
        return false;
    sorter->state = SORTING_TEXT;
    return true;
}

static bool run(Sorter *sorter, Error *err) {
    static bool (*const STEPS[])(Sorter *) = {
        [SORTING_START] = step_at_start,         [SORTING_THOUGHT] = step_in_thought,
        [SORTING_TEXT] = step_in_text,           [SORTING_ARGUMENTS] = step_in_arguments,
        [SORTING_LATE_NAME] = step_to_late_name, [SORTING_TAIL] = step_in_tail,
        [SORTING_AFTER_CALL] = step_after_call};
    sorter->cursor.text = tape_span(&sorter->input);
    sorter->cursor.at = 0;
    while (sorter->cursor.at < sorter->cursor.text.size && STEPS[sorter->state](sorter)) {
    }
    tape_drop(&sorter->input, sorter->cursor.at);
    give(sorter);
    return tape_check(&sorter->input, err) && tape_check(&sorter->piece, err) &&
           tape_check(&sorter->blanks, err) && tape_check(&sorter->early, err) &&
           tape_check(&sorter->source, err);
}

bool sorter_take(Sorter *sorter, Span text, Error *err) {
    tape_put(&sorter->input, text);
    return run(sorter, err);
}

/* Whether what is left after a call can only be the start of another. */
static bool begins_another_call(const Sorter *sorter) {
    MatchCursor rest = {.text = tape_span(&sorter->input)};
    while (rest.at < rest.text.size && pattern_is_blank(rest.text.data[rest.at]))
        rest.at++;
    const char *close = sorter->turn->syntax->calls.close;
    return rest.at < rest.text.size && (!*close || pattern_match(&rest, close, GAPS_WIDE, "") == MATCH_NO);
}

bool sorter_finish(Sorter *sorter, bool is_natural, Error *err) {
    sorter->is_last = true;
    sorter->is_natural = is_natural;
    if (!run(sorter, err))
        return false;
    sorter->is_cut_short |= sorter->state == SORTING_ARGUMENTS || sorter->state == SORTING_LATE_NAME ||
                            (sorter->state == SORTING_AFTER_CALL && begins_another_call(sorter));
    if (!sorter->is_cut_short && !sorter->is_trimming && !is_in_own_thought(sorter))
        put_blanks(sorter, piece_of(sorter, PIECE_TEXT));
    give(sorter);
    return tape_check(&sorter->piece, err);
}
