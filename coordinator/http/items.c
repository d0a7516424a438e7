#include "coordinator/http/items.h"

static void extend(AnswerItems *items, Span text, const ItemWording *wording, void *context) {
    writer_span(&items->text, text);
    wording->extend(context, text);
}

void items_close(AnswerItems *items, bool is_whole, const ItemWording *wording, void *context) {
    if (!items->is_open)
        return;
    if (items->kind == PIECE_CALL && items->text.buffer.size == 0 && is_whole)
        extend(items, span_of("{}"), wording, context);
    wording->close(context, is_whole);
    items->text.buffer.size = items->name.buffer.size = items->call_id.buffer.size = 0;
    items->is_open = false;
    items->count++;
}

void items_take(AnswerItems *items, const AnswerPiece *piece, const ItemWording *wording, void *context) {
    PieceKind kind = piece->kind == PIECE_ARGUMENTS ? PIECE_CALL : piece->kind;
    bool is_new_call = piece->kind == PIECE_CALL;
    if (is_new_call || !items->is_open || kind != items->kind) {
        items_close(items, true, wording, context);
        items->is_open = true;
        items->kind = kind;
        if (is_new_call) {
            writer_span(&items->name, piece->text);
            writer_span(&items->call_id, piece->id);
        }
        wording->open(context);
    }
    if (!is_new_call)
        extend(items, piece->text, wording, context);
}

bool items_failed(const AnswerItems *items) {
    return items->closed.failed || items->text.failed || items->name.failed || items->call_id.failed;
}

size_t items_bytes(const AnswerItems *items) {
    return items->closed.buffer.size + items->text.buffer.size;
}

void items_free(AnswerItems *items) {
    writer_free(&items->closed);
    writer_free(&items->text);
    writer_free(&items->name);
    writer_free(&items->call_id);
}
