/* The CPU's recurrent state, indexer and attention to entries at real models' widths, against their
 * definitions in doubles. The fixtures hold whole models to transformers, but only at small widths. */
#include "common/tensor/half.h"
#include "kernels/cpu/selection.h"
#include "tests/unit/ops.h"

enum { MOST_ROWS = 16, PAGES = 200 };

static void prepare_for_entries(Rig *rig, int widest) {
    StepLimits limits = {
        .batch = {.rows = MOST_ROWS}, .context = PAGES * PAGE_TOKENS, .widest_entry = widest};
    CALL(rig, prepare, &limits);
}

static void begin(Rig *rig, Batch *batch, BatchSequence *sequence, int32_t *pages, int32_t *saves) {
    *batch = (Batch){.count = {.rows = sequence->count, .sequences = 1}, .sequences = sequence};
    batch->page_tables = pages;
    batch->saves = saves;
    CALL(rig, begin_step, batch);
}

static void fill_row(const Buffer *buffer, int row, uint64_t seed, int position) {
    for (int column = 0; column < buffer->columns; column++)
        floats_at(buffer, row)[column] = noise(seed, position, column);
}

/* Every run but the first must repeat the first's bits. */
static void require_same_bits(void *first, const void *now, size_t bytes, size_t run) {
    if (run == 0)
        memcpy(first, now, bytes);
    assert_memory_equal(now, first, bytes);
}

/* ---- Recurrent state ---- */

enum {
    TOKENS = 13,
    KEY_HEADS = 2,
    VALUE_HEADS = 4,
    KEY_SIZE = 128,
    TAPS = 4,
    MOST_VALUES = VALUE_HEADS * 128
};
enum { PROJECTED = 1, TAP, TAP_BIAS, LOG_RATE, STEP_BIAS, SKIP, NORM }; /* seeds */

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double convolved(int position, int channel) {
    double sum = noise(TAP_BIAS, 0, channel);
    for (int tap = MAX(TAPS - 1 - position, 0); tap < TAPS; tap++)
        sum += (double)noise(PROJECTED, position - (TAPS - 1 - tap), channel) * noise(TAP, tap, channel);
    return sum * sigmoid(sum);
}

static void read_head(int position, int first, double length, double out[KEY_SIZE]) {
    double squares = 0;
    for (int i = 0; i < KEY_SIZE; i++) {
        out[i] = convolved(position, first + i);
        squares += out[i] * out[i];
    }
    for (int i = 0; length != 0 && i < KEY_SIZE; i++)
        out[i] *= length / sqrt(squares + 1e-6);
}

/* Steps 1 to 3 for one head and one token. */
static void step_head(RecurrentRule rule, int size, int position, int head, double state[KEY_SIZE][128],
                      double *out) {
    int keys = KEY_HEADS * KEY_SIZE, first = head / (VALUE_HEADS / KEY_HEADS) * KEY_SIZE;
    int strengths = 2 * keys + 2 * VALUE_HEADS * size, steps = strengths + (rule == RULE_DELTA) * VALUE_HEADS;
    double query[KEY_SIZE], key[KEY_SIZE];
    read_head(position, first, rule == RULE_DELTA ? 1 / sqrt(KEY_SIZE) : 0, query);
    read_head(position, keys + first, rule == RULE_DELTA, key);
    double step = log1p(exp((double)noise(PROJECTED, position, steps + head) + noise(STEP_BIAS, 0, head)));
    double decay = exp(-exp((double)noise(LOG_RATE, 0, head)) * step);
    for (int j = 0; j < size; j++) {
        double value = convolved(position, 2 * keys + head * size + j), recalled = 0;
        for (int i = 0; i < KEY_SIZE; i++)
            recalled += (state[i][j] *= decay) * key[i];
        double written = rule == RULE_DELTA
                             ? sigmoid(noise(PROJECTED, position, strengths + head)) * (value - recalled)
                             : step * value;
        out[j] = rule == RULE_DELTA ? 0 : noise(SKIP, 0, head) * value;
        for (int i = 0; i < KEY_SIZE; i++)
            out[j] += (state[i][j] += key[i] * written) * query[i];
    }
}

static void check_recurrent(RecurrentRule rule, int size, float actual[TOKENS][MOST_VALUES]) {
    static double states[VALUE_HEADS][KEY_SIZE][128];
    memset(states, 0, sizeof states);
    int values = VALUE_HEADS * size, normed = rule == RULE_DELTA ? size : values / KEY_HEADS;
    for (int position = 0; position < TOKENS; position++) {
        double out[MOST_VALUES] = {0}, gates[MOST_VALUES] = {0}, squares[VALUE_HEADS] = {0};
        for (int head = 0; head < VALUE_HEADS; head++)
            step_head(rule, size, position, head, states[head], out + head * size);
        for (int i = 0; i < values; i++) {
            double gate = noise(PROJECTED, position, 2 * KEY_HEADS * KEY_SIZE + values + i);
            gates[i] = gate * sigmoid(gate);
            squares[i / normed] += pow(rule == RULE_DELTA ? out[i] : out[i] * gates[i], 2) / normed;
        }
        for (int i = 0; i < values; i++) {
            double weight = noise(NORM, 0, rule == RULE_DELTA ? i % size : i);
            assert_near(actual[position][i], out[i] * gates[i] * weight / sqrt(squares[i / normed] + 1e-6),
                        2e-5);
        }
    }
}

static RecurOp make_recur(Rig *rig, RecurrentRule rule, int size) {
    int values = VALUE_HEADS * size, channels = 2 * KEY_HEADS * KEY_SIZE + values;
    RecurOp op = {rule, KEY_HEADS, VALUE_HEADS, KEY_SIZE, size,
                  .projected = rig_buffer(rig, BUFFER_FLOAT, MOST_ROWS, channels + values + 2 * VALUE_HEADS),
                  .taps = rig_noise(rig, TAPS, channels, TAP),
                  .tap_biases = rig_noise(rig, 1, channels, TAP_BIAS),
                  .log_rates = rig_noise(rig, 1, VALUE_HEADS, LOG_RATE),
                  .step_biases = rig_noise(rig, 1, VALUE_HEADS, STEP_BIAS),
                  .skips = rig_noise(rig, 1, VALUE_HEADS, SKIP), .norm = rig_noise(rig, 1, values, NORM),
                  .epsilon = 1e-6f,
                  /* Another request's leftovers: */
                  .recent = rig_noise(rig, 3, (TAPS - 1) * channels, 0),
                  .states = rig_noise(rig, 3, VALUE_HEADS * recurrent_head_floats(KEY_SIZE, size), 0),
                  .work = rig_buffer(rig, BUFFER_FLOAT, MOST_ROWS, channels),
                  .output = rig_buffer(rig, BUFFER_ACTIVATION, MOST_ROWS, values)};
    return op;
}

/* Each step has `wrong` further tokens, as a rejected draft does. The next goes on from the state before
 * those. */
static void feed_recurrent(Rig *rig, const RecurOp *op, int chunk, int wrong,
                           float out[TOKENS][MOST_VALUES]) {
    for (int position = 0; position < TOKENS; position += chunk) {
        int count = MIN(chunk, TOKENS - position);
        BatchSequence sequence = {.count = count + wrong, .position = position, .slot = 1};
        int32_t saves[MOST_ROWS], pages[1];
        for (int row = 0; row < sequence.count; row++) {
            fill_row(op->projected, row, row < count ? PROJECTED : 0, position + row);
            saves[row] = row == count - 1 ? 1 : row == sequence.count - 1 ? 2 : NO_SLOT;
        }
        Batch batch;
        begin(rig, &batch, &sequence, pages, saves);
        CALL(rig, recur, op);
        for (int row = 0; row < count; row++)
            memcpy(out[position + row], floats_at(op->output, row), op->output->columns * sizeof(float));
    }
}

static void
recurrent_state_is_right_and_the_same_in_any_chunks_and_after_tokens_are_taken_back(void **state) {
    (void)state;
    static const struct { int chunk, wrong; } WAYS[] = {{TOKENS, 0}, {1, 0}, {2, 3}};
    for (RecurrentRule rule = RULE_DELTA; rule <= RULE_MAMBA; rule++) {
        int size = rule == RULE_DELTA ? 128 : 64;
        static float first[TOKENS][MOST_VALUES], now[TOKENS][MOST_VALUES];
        for (size_t run = 0; run < COUNT_OF(ISAS) * COUNT_OF(WAYS); run++) {
            Rig rig;
            if (!rig_open(&rig, ISAS[run / COUNT_OF(WAYS)], 1 + (int)run % 2))
                continue;
            rig_prepare(&rig, MOST_ROWS, 1, 0);
            RecurOp op = make_recur(&rig, rule, size);
            feed_recurrent(&rig, &op, WAYS[run % COUNT_OF(WAYS)].chunk, WAYS[run % COUNT_OF(WAYS)].wrong,
                           now);
            rig_close(&rig);
            require_same_bits(first, now, sizeof now, run);
        }
        check_recurrent(rule, size, first);
    }
}

/* ---- Entries ---- */

enum { ENTRY = 576, LATENT = 512, INDEX_HEADS = 64, INDEX_SIZE = 128, HEADS = 20, CHOSEN = 2048 };
enum { ENTRIES = 1, KEYS, QUERIES, INDEX_QUERIES, WEIGHTS }; /* seeds */

static int32_t reversed_pages[PAGES];

static float rounded(uint64_t seed, int position, int channel) {
    return fp16_to_float(fp16_from_float(noise(seed, position, channel)));
}

/* The first `count` positions are set, and all the others are NaN. */
static EntryCache make_cache(Rig *rig, int size, int count, uint64_t seed) {
    EntryCache cache = {rig_buffer(rig, BUFFER_HALF, PAGES * PAGE_TOKENS, size), STATE_PAGED, 1};
    memset(cache.rows->data, 0xff, (size_t)cache.rows->rows * cache.rows->stride * sizeof(uint16_t));
    for (int page = 0; page < PAGES; page++)
        reversed_pages[page] = PAGES - 1 - page;
    for (int position = 0; position < count; position++) {
        uint16_t *entry =
            (uint16_t *)cache.rows->data + entry_row(reversed_pages, 1, position) * cache.rows->stride;
        for (int channel = 0; channel < size; channel++)
            entry[channel] = fp16_from_float(noise(seed, position, channel));
    }
    return cache;
}

/* `numbers` is NULL for the first `count` entries. */
static void check_attention(int position, int head, const float *numbers, int count, const float *actual) {
    double sums[LATENT] = {0}, total = 0;
    for (int i = 0; i < count; i++) {
        int entry = numbers ? (int)numbers[i] : i;
        double score = 0;
        for (int channel = 0; channel < ENTRY; channel++)
            score +=
                (double)noise(QUERIES, position, head * ENTRY + channel) * rounded(ENTRIES, entry, channel);
        total += exp(score / 4);
        for (int channel = 0; channel < LATENT; channel++)
            sums[channel] += exp(score / 4) * rounded(ENTRIES, entry, channel);
    }
    for (int channel = 0; channel < LATENT; channel++)
        assert_near(actual[head * LATENT + channel], sums[channel] / total, 1e-5);
}

static AttendEntriesOp make_attention(Rig *rig, int cached) {
    return (AttendEntriesOp){.heads = HEADS,
                             .queries = rig_buffer(rig, BUFFER_ACTIVATION, MOST_ROWS, HEADS * ENTRY),
                             .scale = 0.25f,
                             .distant = make_cache(rig, ENTRY, cached, ENTRIES),
                             .value_size = LATENT,
                             .output = rig_buffer(rig, BUFFER_ACTIVATION, MOST_ROWS, HEADS * LATENT)};
}

static void attention_to_entries_is_right_and_the_same_in_any_chunks(void **state) {
    (void)state;
    enum { FIRST = 90, ROWS = 9 }; /* across the end of a block */
    static const int CHUNKS[] = {ROWS, 1};
    static float first[ROWS][HEADS * LATENT], now[ROWS][HEADS * LATENT];
    for (size_t run = 0; run < COUNT_OF(ISAS) * COUNT_OF(CHUNKS); run++) {
        Rig rig;
        if (!rig_open(&rig, ISAS[run / COUNT_OF(CHUNKS)], 1 + (int)run % 2))
            continue;
        prepare_for_entries(&rig, ENTRY);
        AttendEntriesOp op = make_attention(&rig, FIRST + ROWS);
        for (int done = 0, count = CHUNKS[run % COUNT_OF(CHUNKS)]; done < ROWS; done += count) {
            Batch batch;
            BatchSequence sequence = {.count = count, .position = FIRST + done};
            begin(&rig, &batch, &sequence, reversed_pages, NULL);
            for (int row = 0; row < count; row++)
                fill_row(op.queries, row, QUERIES, FIRST + done + row);
            CALL(&rig, attend_entries, &op);
            memcpy(now[done], op.output->data, count * sizeof *now);
        }
        rig_close(&rig);
        require_same_bits(first, now, sizeof now, run);
    }
    for (int row = 0; row < ROWS; row++)
        check_attention(FIRST + row, row * 7 % HEADS, NULL, FIRST + row + 1, first[row]);
}

static double index_score(const ChooseOp *op, int key) {
    float channels[INDEX_SIZE];
    for (int channel = 0; channel < INDEX_SIZE; channel++)
        channels[channel] = rounded(KEYS, key, channel);
    double score = 0;
    for (int head = 0; head < INDEX_HEADS; head++) {
        double product = 0;
        for (int channel = 0; channel < INDEX_SIZE; channel++)
            product += (double)floats_at(op->queries, 0)[head * INDEX_SIZE + channel] * channels[channel];
        score += floats_at(op->weights.buffer, 0)[head] * fmax(product, 0);
    }
    return score;
}

/* Poisons each entry that was not chosen, so attention cannot read one unseen. */
static void check_choice(const ChooseOp *op, int keys, const EntryCache *poisoned) {
    const float *chosen = floats_at(op->chosen, 0);
    double worst_chosen = INFINITY, best_other = -INFINITY;
    int found = 0;
    for (int key = 0; key < keys; key++) {
        if (found < CHOSEN && chosen[found] == (float)key) {
            worst_chosen = fmin(worst_chosen, index_score(op, key));
            found++;
        } else {
            best_other = fmax(best_other, index_score(op, key));
            ((uint16_t *)poisoned->rows->data)[entry_row(reversed_pages, 1, key) * ENTRY] = 0xffff;
        }
    }
    assert_int_equal(found, CHOSEN);
    assert_true(worst_chosen > best_other);
}

static void an_indexer_chooses_the_best_and_attention_reads_no_other(void **state) {
    (void)state;
    enum { POSITION = 3000 };
    Rig rig;
    require(rig_open(&rig, "auto", 2));
    prepare_for_entries(&rig, ENTRY);
    ChooseOp choose = {.heads = INDEX_HEADS,
                       .queries = rig_noise(&rig, 1, INDEX_HEADS * INDEX_SIZE, INDEX_QUERIES),
                       .weights = {rig_noise(&rig, 1, INDEX_HEADS, WEIGHTS), 0, 1},
                       .keys = make_cache(&rig, INDEX_SIZE, POSITION + 1, KEYS),
                       .chosen = rig_buffer(&rig, BUFFER_FLOAT, 1, CHOSEN)};
    AttendEntriesOp attend = make_attention(&rig, POSITION + 1);
    attend.chosen = choose.chosen;
    fill_row(attend.queries, 0, QUERIES, POSITION);
    Batch batch;
    BatchSequence sequence = {.count = 1, .position = POSITION};
    begin(&rig, &batch, &sequence, reversed_pages, NULL);

    CALL(&rig, choose, &choose);
    check_choice(&choose, POSITION + 1, &attend.distant);
    CALL(&rig, attend_entries, &attend);
    check_attention(POSITION, HEADS - 1, floats_at(choose.chosen, 0), CHOSEN, floats_at(attend.output, 0));

    static const float NO_ENTRIES[] = {-1, POSITION + 1, 1e30f, NAN};
    for (size_t i = 0; i < COUNT_OF(NO_ENTRIES); i++) {
        floats_at(choose.chosen, 0)[7] = NO_ENTRIES[i];
        CALL(&rig, attend_entries, &attend);
        assert_true(isnan(floats_at(attend.output, 0)[0]));
    }
    floats_at(choose.queries, 0)[5] = NAN;
    CALL(&rig, choose, &choose);
    assert_true(isnan(floats_at(choose.chosen, 0)[0]));
    rig_close(&rig);
}

static void ties_go_to_the_lowest_position(void **state) {
    (void)state;
    const float scores[] = {-0.0f, 3, -2, 0, 1e-40f, 0, -0.0f, 3, -1e-40f};
    float chosen[5];
    select_largest(scores, COUNT_OF(scores), 5, chosen);
    assert_memory_equal(chosen, ((float[]){0, 1, 3, 4, 7}), sizeof chosen);
    select_largest(scores, COUNT_OF(scores), 1, chosen);
    assert_true(chosen[0] == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recurrent_state_is_right_and_the_same_in_any_chunks_and_after_tokens_are_taken_back),
        cmocka_unit_test(attention_to_entries_is_right_and_the_same_in_any_chunks),
        cmocka_unit_test(an_indexer_chooses_the_best_and_attention_reads_no_other),
        cmocka_unit_test(ties_go_to_the_lowest_position),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
