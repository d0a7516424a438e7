#include "engine/chunk.h"

#include <string.h>

/* ---- Counting ---- */

static int end_of(const Chunk *chunk) {
    return chunk->positions.begin + chunk->positions.count;
}

/* The position of the token that one of its choices gives. */
static int chosen_position(const Chunk *chunk, int choice) {
    return end_of(chunk) - chunk->choices + 1 + choice;
}

static int chunk_pages(const Chunk *chunk) {
    return CEIL_DIV(end_of(chunk), PAGE_TOKENS);
}

/* The sampler needs a sequence's earlier tokens only to penalize them. */
static int history_tokens(const Chunk *chunk) {
    return sampling_has_penalties(&chunk->sequence->request.sampling) && chunk->choices ? end_of(chunk) : 0;
}

/* How many of its first choices have masks. */
static int masked_choices(const Chunk *chunk) {
    int count = 0;
    while (count < chunk->choices && masks_apply_at(&chunk->sequence->request, chosen_position(chunk, count)))
        count++;
    return count;
}

static int words_a_mask(const Chunk *chunk) {
    return mask_words(chunk->sequence->masks.model->vocabulary);
}

/* Adds the chunk to the counts, or with a `sign` of -1 takes it out. */
static void count_chunk(BatchCounts *counts, const Chunk *chunk, int sign) {
    const Sequence *sequence = chunk->sequence;
    int outputs = chunk->scores.count + chunk->choices, pages = chunk_pages(chunk);
    counts->rows += sign * chunk->positions.count;
    counts->sequences += sign;
    counts->outputs += sign * outputs;
    counts->results += sign * outputs * (1 + sequence->request.top_logprobs);
    counts->pages += sign * (pages + (sequence->window.pool ? pages - sequence->window.first : 0));
    counts->history_tokens += sign * history_tokens(chunk);
    counts->mask_words += sign * masked_choices(chunk) * words_a_mask(chunk);
    counts->biases += chunk->choices ? sign * sequence->request.bias_count : 0;
    counts->drafts += sign * MAX(chunk->choices - 1, 0);
}

static bool has_room(BatchCounts counts, BatchCounts capacity) {
    return counts.pages <= capacity.pages && counts.history_tokens <= capacity.history_tokens &&
           counts.mask_words <= capacity.mask_words;
}

/* ---- Filling ---- */

Chunk *chunks_find(const Chunks *chunks, const Sequence *sequence) {
    for (Chunk *chunk = chunks->list; chunk < chunks->list + chunks->count.sequences; chunk++)
        if (chunk->sequence == sequence)
            return chunk;
    return NULL;
}

bool chunks_have_room(const Chunks *chunks, const Sequence *sequence, BatchCounts capacity) {
    Chunk whole = {.sequence = (Sequence *)sequence,
                   .positions = {0, sequence_inputs(sequence)},
                   .choices = sequence->count < sequence->end};
    BatchCounts counts = chunks->count;
    count_chunk(&counts, &whole, 1);
    return has_room(counts, capacity);
}

void chunks_add(Chunks *chunks, Sequence *sequence, int most) {
    Range positions = {sequence->scheduled, MIN(most, sequence_inputs(sequence) - sequence->scheduled)};
    int end = positions.begin + positions.count;
    /* The row at one position scores the token at the next. */
    int first_score = MAX(positions.begin + 1, sequence->scored);
    int score_end = MIN(end + 1, sequence->request.prompt_count);
    Chunk *chunk = &chunks->list[chunks->count.sequences];
    *chunk = (Chunk){.sequence = sequence,
                     .positions = positions,
                     .scores = {first_score, MAX(score_end - first_score, 0)},
                     .choices = end == sequence->count,
                     .misses = sequence->misses};
    count_chunk(&chunks->count, chunk, 1);
    sequence_schedule(sequence, positions.count);
    sequence->steps_in_flight++;
}

/* The sequence's chunk with one more guess, which is at `position`. `counts` are changed to match. */
static Chunk with_guess(const Chunks *chunks, Sequence *sequence, int position, BatchCounts *counts) {
    const Chunk *old = chunks_find(chunks, sequence);
    if (old)
        count_chunk(counts, old, -1);
    Chunk chunk = old ? *old : (Chunk){sequence, .positions = {position, 0}, .misses = sequence->misses};
    chunk.positions.count++;
    chunk.choices++;
    chunk.guesses++;
    count_chunk(counts, &chunk, 1);
    return chunk;
}

bool chunks_have_room_for_guess(const Chunks *chunks, Sequence *sequence, BatchCounts capacity) {
    BatchCounts counts = chunks->count;
    with_guess(chunks, sequence, sequence->scheduled, &counts);
    return has_room(counts, capacity);
}

void chunks_add_guess(Chunks *chunks, Sequence *sequence) {
    Chunk *place = chunks_find(chunks, sequence);
    if (!place) {
        place = &chunks->list[chunks->count.sequences];
        sequence->steps_in_flight++;
    }
    *place = with_guess(chunks, sequence, sequence->scheduled - 1, &chunks->count);
}

/* ---- Packing. `at` counts what the chunks before have put in each array ---- */

static void copy_integers(int32_t *to, const int32_t *from, int count) {
    memcpy(to, from, (size_t)count * sizeof *from);
}

static Range known_positions(const Chunk *chunk) {
    return (Range){chunk->positions.begin, chunk->positions.count - chunk->guesses};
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

static void pack_rows(const Chunk *chunk, BatchCounts at, const Batch *batch) {
    const Sequence *sequence = chunk->sequence;
    Range positions = chunk->positions;
    int window_start = pack_window(chunk, at.pages, batch);
    int32_t first_slot = NO_SLOT;
    for (int i = 0; i < positions.count; i++)
        batch->saves[at.rows + i] = NO_SLOT;
    if (sequence->slots.pool)
        first_slot = slots_fill_saves(&sequence->slots, known_positions(chunk), chunk->guesses,
                                      batch->saves + at.rows);
    batch->sequences[at.sequences] =
        (BatchSequence){at.rows,
                        positions.count,
                        positions.begin,
                        {[STATE_PAGED] = at.pages, [STATE_WINDOWED] = window_start},
                        first_slot};
    copy_integers(batch->tokens + at.rows, sequence->tokens + positions.begin, positions.count);
    copy_integers(batch->page_tables + at.pages, sequence->pages, chunk_pages(chunk));
}

/* An output that chooses the token at `position` with nothing to steer it. */
static BatchOutput *pack_output(const Chunk *chunk, BatchCounts at, const Batch *batch, int index,
                                int position) {
    const Request *request = &chunk->sequence->request;
    batch->output_rows[at.outputs + index] = at.rows + position - 1 - chunk->positions.begin;
    BatchOutput *output = &batch->outputs[at.outputs + index];
    *output = (BatchOutput){.sampling = request->sampling,
                            .position = position,
                            .forced = -1,
                            .top_count = request->top_logprobs,
                            .result = at.results + index * (1 + request->top_logprobs),
                            .history = -1,
                            .prompt_count = request->prompt_count};
    return output;
}

static void pack_scores(const Chunk *chunk, BatchCounts at, const Batch *batch) {
    for (int i = 0; i < chunk->scores.count; i++) {
        int position = chunk->scores.begin + i;
        pack_output(chunk, at, batch, i, position)->forced = chunk->sequence->tokens[position];
    }
}

static void pack_choices(const Chunk *chunk, BatchCounts at, const Batch *batch) {
    const Sequence *sequence = chunk->sequence;
    const Request *request = &sequence->request;
    int history = history_tokens(chunk), masked = masked_choices(chunk), words = words_a_mask(chunk);
    copy_integers(batch->histories + at.history_tokens, sequence->tokens, history);
    for (int i = 0; i < request->bias_count; i++)
        batch->biases[at.biases + i] = request->biases[i];
    int first_mask = chunk->choices > chunk->guesses ? OWN_MASK : FIRST_GUESS_MASK;
    if (masked)
        memcpy(batch->masks + at.mask_words, masks_at(&sequence->masks, first_mask),
               (size_t)masked * (size_t)words * sizeof *batch->masks);
    for (int i = 0; i < chunk->choices; i++) {
        BatchOutput *output =
            pack_output(chunk, at, batch, chunk->scores.count + i, chosen_position(chunk, i));
        output->history = history ? at.history_tokens : -1;
        output->biases = (Range){at.biases, request->bias_count};
        if (i < masked)
            output->mask = (Range){at.mask_words + i * words, words};
    }
}

void chunks_pack(const Chunks *chunks, Step *step) {
    step->kind = STEP_COMPUTE;
    step->count = chunks->count;
    Batch batch = step_batch(step);
    BatchCounts at = {0};
    const Chunk *end = chunks->list + chunks->count.sequences;
    for (const Chunk *chunk = chunks->list; chunk < end; chunk++) {
        pack_rows(chunk, at, &batch);
        pack_scores(chunk, at, &batch);
        if (chunk->choices)
            pack_choices(chunk, at, &batch);
        count_chunk(&at, chunk, 1);
    }
    for (const Chunk *chunk = chunks->list; chunk < end; chunk++)
        if (chunk->sequence->slots.pool && known_positions(chunk).count > 0)
            slots_advance(&chunk->sequence->slots, known_positions(chunk));
}
