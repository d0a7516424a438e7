#include "engine/chunk.h"

#include <string.h>

Chunk chunk_next(Sequence *sequence, int most) {
    Range positions = {sequence->scheduled, MIN(most, sequence_inputs(sequence) - sequence->scheduled)};
    int end = positions.begin + positions.count;
    /* The row at one position scores the token at the next. */
    int first_score = MAX(positions.begin + 1, sequence->scored);
    int score_end = MIN(end + 1, sequence->request.prompt_count);
    return (Chunk){.sequence = sequence,
                   .positions = positions,
                   .scores = {first_score, MAX(score_end - first_score, 0)},
                   .chooses = end == sequence->count};
}

int chunk_outputs(const Chunk *chunk) {
    return chunk->scores.count + chunk->chooses;
}

static int chunk_pages(const Chunk *chunk) {
    return CEIL_DIV(chunk->positions.begin + chunk->positions.count, PAGE_TOKENS);
}

/* The entries in both page tables of a sequence that has reached its `pages`th page. */
static int table_entries(const Sequence *sequence, int pages) {
    return pages + (sequence->window.pool ? pages - sequence->window.first : 0);
}

/* The sampler needs a sequence's earlier tokens only to penalize them. */
static int history_tokens(const Sequence *sequence) {
    const Sampling *sampling = &sequence->request.sampling;
    bool has_penalties = sampling->repetition_penalty != 1 || sampling->frequency_penalty != 0 ||
                         sampling->presence_penalty != 0;
    return has_penalties ? sequence->count : 0;
}

bool chunk_has_room(const Sequence *sequence, BatchCounts used, BatchCounts capacity) {
    int entries = table_entries(sequence, CEIL_DIV(sequence_inputs(sequence), PAGE_TOKENS));
    return used.pages + entries <= capacity.pages &&
           used.history_tokens + history_tokens(sequence) <= capacity.history_tokens;
}

void chunk_add_counts(const Chunk *chunk, BatchCounts *counts) {
    counts->rows += chunk->positions.count;
    counts->sequences++;
    counts->outputs += chunk_outputs(chunk);
    counts->results += chunk_outputs(chunk) * (1 + chunk->sequence->request.top_logprobs);
    counts->pages += table_entries(chunk->sequence, chunk_pages(chunk));
    counts->history_tokens += chunk->chooses ? history_tokens(chunk->sequence) : 0;
}

static void copy_integers(int32_t *to, const int32_t *from, int count) {
    memcpy(to, from, (size_t)count * sizeof *from);
}

/* The windowed table follows the full one, which it overlaps by the entries that it lacks. Returns its start.
 */
static int pack_window(const Chunk *chunk, int full_start, const Batch *batch) {
    const Window *window = &chunk->sequence->window;
    if (!window->pool)
        return full_start;
    int start = full_start + chunk_pages(chunk) - window->first;
    for (int place = window->first; place < chunk_pages(chunk); place++)
        batch->page_tables[start + place] = window->pages[place].number;
    return start;
}

/* `at` counts what the chunks before it have put in each array. */
static void pack(const Chunk *chunk, BatchCounts at, const Batch *batch) {
    const Sequence *sequence = chunk->sequence;
    const Request *request = &sequence->request;
    Range positions = chunk->positions;
    int window_start = pack_window(chunk, at.pages, batch);
    batch->sequences[at.sequences] =
        (BatchSequence){at.rows,
                        positions.count,
                        positions.begin,
                        {[STATE_PAGED] = at.pages, [STATE_WINDOWED] = window_start},
                        sequence->slots.newest};
    for (int i = 0; i < positions.count; i++)
        batch->saves[at.rows + i] = NO_SLOT;
    if (sequence->slots.pool)
        slots_fill_saves(&sequence->slots, positions, batch->saves + at.rows);
    copy_integers(batch->tokens + at.rows, sequence->tokens + positions.begin, positions.count);
    copy_integers(batch->page_tables + at.pages, sequence->pages, chunk_pages(chunk));

    for (int i = 0; i < chunk_outputs(chunk); i++) {
        bool chosen = i == chunk->scores.count;
        int position = chosen ? sequence->count : chunk->scores.begin + i;
        int history = chosen ? history_tokens(sequence) : 0;
        copy_integers(batch->histories + at.history_tokens, sequence->tokens, history);
        batch->output_rows[at.outputs + i] = at.rows + position - 1 - positions.begin;
        batch->outputs[at.outputs + i] = (BatchOutput){.sampling = request->sampling,
                                                       .position = position,
                                                       .forced = chosen ? -1 : sequence->tokens[position],
                                                       .top_count = request->top_logprobs,
                                                       .result = at.results + i * (1 + request->top_logprobs),
                                                       .history = history ? at.history_tokens : -1,
                                                       .prompt_count = request->prompt_count};
    }
}

void chunks_pack(const Chunk *chunks, BatchCounts counts, Step *step) {
    step->kind = STEP_COMPUTE;
    step->count = counts;
    Batch batch = step_batch(step);
    BatchCounts at = {0};
    for (int i = 0; i < counts.sequences; i++) {
        pack(&chunks[i], at, &batch);
        chunk_add_counts(&chunks[i], &at);
    }
}
