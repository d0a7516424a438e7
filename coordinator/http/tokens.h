/* Answers /tokenize, /detokenize and /v1/messages/count_tokens, which need the model's tokenizer and no
 * replica. Any thread may call these. */
#pragma once

#include "coordinator/http/query.h"
#include "coordinator/model.h"

/* `limits` are the replicas'. */
bool tokens_answer(const Query *query, const TextModel *model, const Wire__Limits *limits, Writer *out,
                   Problem *problem);

/* Gives the text of `ids` to `write`, piece by piece. It stops past the limit of an answer's size. */
void tokens_decode(const Tokenizer *tokenizer, TokenIds ids, bool keep_special, void (*write)(Writer *, Span),
                   Writer *out);

/* Both APIs give places in a text in characters. This counts those that begin in `text`. */
size_t tokens_count_characters(Span text);
