/* Puts the special tokens that are marks back into the stream's text, as codes, for the sorter.
 *
 * The stream may be holding back text that came before such a token, as the start of a stop string. A second
 * stream with no stop strings tells where in the text the token belongs. */
#include "text/calls/parser.h"

#include "text/calls/sorter.h"
#include "text/template/characters.h"
#include "text/tokenizer/stream.h"

#include <stdlib.h>

typedef struct {
    size_t place, size; /* in the stream's text. The size is 0 unless the stream spells the token */
    char code;
} PlacedMark;

struct TurnParser {
    const Turn *turn;
    Sorter sorter;
    PieceSink sink;
    bool only_counts; /* the text goes to the sink as it is */

    TextStream *unheld; /* NULL where no mark is a special token */
    size_t unheld_size, received_size;
    Tape marks;      /* an array of those that wait for their place */
    size_t spelling; /* bytes to come that spell a mark which has acted */

    int thought_tokens;
    int opening_tokens; /* which will count if a thought opens */
};

static void discard(void *context, const AnswerPiece *piece) {
    (void)context;
    (void)piece;
}

TurnParser *turn_parser_create(const Turn *turn, uint64_t id_key, PieceSink sink, Error *err) {
    TurnParser *parser = calloc(1, sizeof *parser);
    if (!parser) {
        error_no_memory(err);
        return NULL;
    }
    bool sorts_thoughts = turn->separates_thoughts && turn->syntax->thoughts.open;
    *parser =
        (TurnParser){.turn = turn, .sink = sink, .only_counts = !turn_has_calls(turn) && !sorts_thoughts};
    sorter_begin(&parser->sorter, turn, id_key, parser->only_counts ? (PieceSink){discard, NULL} : sink);
    StreamOptions options = {.prompt = &turn->last_word,
                             .prompt_count = turn->last_word >= 0,
                             .keep_special = turn->keeps_special};
    if (turn->syntax->token_count == 0 ||
        (parser->unheld = text_stream_create(turn->syntax->tokenizer, &options, err)))
        return parser;
    turn_parser_free(parser);
    return NULL;
}

void turn_parser_free(TurnParser *parser) {
    if (!parser)
        return;
    sorter_free(&parser->sorter);
    text_stream_free(parser->unheld);
    free(parser->marks.bytes.data);
    free(parser);
}

static bool place_token(TurnParser *parser, int32_t token, Error *err) {
    const Turn *turn = parser->turn;
    TextPiece piece;
    if (!text_stream_push(parser->unheld, token, &piece, err))
        return false;
    parser->unheld_size += piece.text.size;
    PlacedMark mark = {.code = syntax_code(turn->syntax, token)};
    if (!mark.code)
        return true;
    mark.size = turn->keeps_special
                    ? MIN(text_stream_token(turn->syntax->tokenizer, token).size, piece.text.size)
                    : 0;
    mark.place = parser->unheld_size - mark.size;
    tape_put(&parser->marks, (Span){(const char *)&mark, sizeof mark});
    return tape_check(&parser->marks, err);
}

static bool take_text(TurnParser *parser, Span text, Error *err) {
    size_t skipped = MIN(parser->spelling, text.size);
    parser->spelling -= skipped;
    parser->received_size += text.size;
    return sorter_take(&parser->sorter, span_from(text, skipped), err);
}

static bool take_with_marks(TurnParser *parser, Span text, Error *err) {
    if (parser->only_counts && text.size > 0)
        parser->sink.take(parser->sink.context, &(AnswerPiece){PIECE_TEXT, text, span_of("")});
    const PlacedMark *marks = (const PlacedMark *)parser->marks.bytes.data;
    size_t count = parser->marks.bytes.size / sizeof *marks, done = 0;
    for (; done < count && marks[done].place <= parser->received_size + text.size; done++) {
        size_t before = marks[done].place - MIN(marks[done].place, parser->received_size);
        if (!take_text(parser, span_slice(text, 0, before), err) ||
            !sorter_take(&parser->sorter, (Span){&marks[done].code, 1}, err))
            return false;
        parser->spelling = marks[done].size;
        text = span_from(text, before);
    }
    tape_drop(&parser->marks, done * sizeof *marks);
    return take_text(parser, text, err);
}

bool turn_parser_push(TurnParser *parser, int32_t token, Span text, Error *err) {
    const Sorter *sorter = &parser->sorter;
    bool was_thinking = sorter->state == SORTING_THOUGHT;
    int thoughts = sorter->thoughts;
    if ((parser->unheld && !place_token(parser, token, err)) ||
        !take_with_marks(parser, text.size ? text : span_of(""), err))
        return false;
    bool thinks = was_thinking || sorter->thoughts > thoughts;
    parser->thought_tokens += thinks ? parser->opening_tokens + 1 : 0;
    parser->opening_tokens = !thinks && sorter->state == SORTING_START ? parser->opening_tokens + 1 : 0;
    return true;
}

bool turn_parser_finish(TurnParser *parser, Span text, bool is_natural, TurnSummary *out, Error *err) {
    if (!take_with_marks(parser, text.size ? text : span_of(""), err) ||
        !sorter_finish(&parser->sorter, is_natural, err))
        return false;
    *out = (TurnSummary){parser->sorter.calls, parser->sorter.is_cut_short, parser->thought_tokens};
    return true;
}
