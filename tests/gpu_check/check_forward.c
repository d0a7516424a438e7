/* Whole steps, in which graphs are captured, and replayed at other positions. */
#include "tests/drafts.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/synthetic.h"

typedef struct {
    ModelSizes sizes;
    void (*adapt)(Model *);
    bool mixes_layers; /* it needs all of them, for each is of another kind */
} Case;

/* The CPU's ranks would gather their logits in another way, so the share is made a model of its own. */
static void keep_one_group(Model *model) {
    model->ropes[0].channels = 128;
    model_set_layers(model, model->layer_count, layer_dense(8, 1, 128, model->layers[0].mlp));
}

/* Here and below, a token takes every expert, so that rounding can tip no tie. */
static void add_experts(Model *model) {
    model_add_experts(model, 2, 40);
    model->routing.groups = model->routing.kept_groups = 1;
}

/* Qwen3.5's attention and delta rule, and Nemotron's Mamba and latent experts. */
static void make_recurrent(Model *model) {
    model_make_recurrent(model);
    Layer *delta = &model->layers[1], *mamba = &model->layers[2], *experts = &model->layers[3];
    delta->heads = 32, delta->kv_heads = 16, delta->head_size = delta->key_size = 128, delta->mlp = 512;
    mamba->heads = 128, mamba->kv_heads = 8, mamba->head_size = 64, mamba->key_size = 128;
    experts->expert_latent = 1024, experts->expert_mlp = 2688;
    model->routing.chosen = experts->experts;
}

/* An eighth of the heads of DeepSeek V3.2's latent attention and V4's compressed, with all their streams. The
 * indexer chooses more positions than there are, for the same reason. */
static void make_latent(Model *model) {
    model_make_latent(model);
    model->ropes[0].channels = 64;
    model->indexer = (IndexerShape){.heads = 64, .head_size = 128, .chosen = 2048};
    model->streams = (Streams){4, 20, 1e-6f};
    for (Layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        layer->latent = 512, layer->query_rank = 1536, layer->mlp = 256, layer->attention_scale = 0.07f;
        if (layer->mixer == BLOCK_LATENT)
            layer->heads = 16, layer->head_size = 192, layer->rotary_key = 64, layer->value_size = 128;
        else
            layer->heads = layer->bundle = 8, layer->head_size = 512, layer->value_size = 1024;
    }
    model->layers[2].group = 32, model->layers[3].group = 4;
    model->layers[3].expert_mlp = 256;
    model->routing.chosen = model->layers[3].experts;
}

static const Case SMALL[] = {
    {.sizes = {"a small Llama", LLAMA_LIKE, 2, 72, 150, 101, 6, 2, 1}},
    {.sizes = {"a small BLOOM", BLOOM_LIKE, 2, 60, 240, 101, 3, 3, 1}},
    {.sizes = {"a small model with experts", LLAMA_LIKE, 1, 40, 50, 101, 2, 1, 1}, add_experts},
};

static const Case LARGE[] = {
    {.sizes = {"a small Qwen2", &ALL_MATHS[1], 2, 72, 150, 101, 6, 2, 1}},
    {.sizes = {"a small CodeGen", &ALL_MATHS[4], 2, 64, 256, 101, 4, 4, 1}},
    {.sizes = {"a small GPT-NeoX", &ALL_MATHS[6], 2, 64, 256, 101, 4, 4, 1}},
    {.sizes = {"steps of Llama-3-8B", LLAMA_3_8B(2)}},
    {.sizes = {"steps of an eighth of Llama-3-70B", LLAMA_LIKE, 2, 8192, 3584, 16032, 64, 8, 1},
     keep_one_group},
    {.sizes = {"steps of Qwen3-30B-A3B", QWEN3_30B_A3B(2)}, adapt_to_qwen3_moe},
    {.sizes = {"steps of a BLOOM", BLOOM_LIKE, 4, 2560, 10240, 50001, 32, 32, 1}},
    {.sizes = {"steps of recurrent layers", LLAMA_LIKE, 4, 4096, 512, 32000, 16, 2, 1}, make_recurrent, true},
    {.sizes = {"steps of latent layers", LLAMA_LIKE, 4, 7168, 256, 16160, 56, 56, 1}, make_latent, true},
};

enum { SEQUENCES = 2, MOST_ROWS = 80 };

/* A count of 0 ends a step's sequences. */
static const Range STEPS[][SEQUENCES] = {
    {{0, 14}, {0, 62}}, {{14, 1}, {62, 1}}, {{15, 1}, {63, 1}}, {{16, 1}},
    {{17, 3}, {64, 1}}, {{20, 1}, {65, 1}}, {{21, 1}},
};

static void run_steps(Rig *rig, const void *context) {
    const Case *own = context;
    ModelSizes sizes = own->sizes;
    if (!own->mixes_layers)
        sizes.layers = agenda_layers(sizes.layers);
    SyntheticModel *model = synthetic_plan_adapted(&sizes, own->adapt);
    /* A tie between the last of many experts may still be tipped. */
    bool has_ties = model->model.most_experts > model->model.routing.chosen;
    double tolerance = (own->mixes_layers ? 32 : 16) * rounding(rig) + (has_ties ? 0.02 : 0);
    rig_reserve(rig, MOST_ROWS, SEQUENCES, MOST_ROWS, model->model.vocabulary);
    synthetic_load(model, rig);
    for (int step = 0; step < (int)COUNT_OF(STEPS); step++) {
        int sequences = STEPS[step][1].count ? 2 : 1;
        rig_describe(rig, STEPS[step], sequences);
        for (int s = 0; s < sequences; s++)
            rig->batch.outputs[s].forced = 11 * step + s;
        TokenLogprob results[SEQUENCES];
        MUST(forward_step(model->forward, &rig->batch, results, &failure));
        for (int s = 0; s < sequences; s++) {
            record((float)results[s].token, 0, step, s);
            record(results[s].logprob, tolerance, step, s);
        }
    }
    synthetic_free(model);
}

/* Whether rejected rows overflow must change no bit of the others. */
static void run_drafts(Rig *rig, const void *kind) {
    TextScores wrong, overflowing;
    MUST(score_texts(rig->backend, synthetic_pool(), *(const DraftModel *)kind, WRONG_DRAFTS, &wrong,
                     &failure));
    Rig other = rig->plugin ? rig_open_gpu(0, rig->dtype, true) : rig_open_cpu(rig->dtype);
    MUST(score_texts(other.backend, synthetic_pool(), *(const DraftModel *)kind, OVERFLOWING_DRAFTS,
                     &overflowing, &failure));
    rig_close(&other);
    record(overflowing.overflows > 0 ? 1 : 0, 0, -1, -1);
    for (int text = 0; text < TEXTS; text++) {
        for (int position = 0; position < TEXT_TOKENS; position++) {
            record(wrong.logprobs[text][position], 32 * rounding(rig), text, position);
            record(overflowing.logprobs[text][position] - wrong.logprobs[text][position], 0, text, position);
        }
    }
}

static void compare_steps(const Case *cases, size_t count) {
    for (const Case *own = cases; own < cases + count; own++)
        for (Dtype dtype = DTYPE_FP16; dtype <= DTYPE_BF16; dtype++)
            compare(&(Trial){own->sizes.name, dtype, .graphs = true, .run = run_steps, .sizes = own});
}

bool check_forward(bool small) {
    compare_steps(SMALL, COUNT_OF(SMALL));
    compare_steps(LARGE, small ? 0 : COUNT_OF(LARGE));
    bool passed = compare_report("whole steps, replayed as graphs");
    for (DraftModel kind = 0; kind < DRAFT_MODELS; kind++)
        compare(
            &(Trial){DRAFT_MODEL_NAMES[kind], DTYPE_FP16, .graphs = true, .run = run_drafts, .sizes = &kind});
    return compare_report("steps with drafts") && passed;
}
