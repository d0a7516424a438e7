/* From a config to a model and its plan. Whatever is accepted must be safe to weigh and to route with. */
#include "engine/budget.h"
#include "model/families/family.h"
#include "model/traits.h"
#include "tests/fuzz/fuzz.h"

static void use(const Model *model) {
    const Routing *routing = &model->routing;
    if (model->most_experts > 0 &&
        model->most_experts / routing->groups * routing->kept_groups < routing->chosen)
        abort();
    traits_of_maths(model);
    RankResources ranks[3] = {0};
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        ranks[i] = (RankResources){.threads = 1, .free_bytes = GIB};
    Budget budget = {.model = model, .dtype = DTYPE_FP16, .ranks = ranks, .rank_count = COUNT_OF(ranks)};
    Error err = {0};
    Fit fit;
    fuzz_check(budget_fit(&budget, &fit, &err), &err);
    plan_free(&fit.plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Model model;
    Error err = {0};
    json_t *config = json_loadb((const char *)data, size, 0, NULL);
    if (json_is_object(config)) {
        ConfigReader reader = {.object = config, .err = &err, .ok = true};
        family_read_config(&reader, &model);
        fuzz_check(reader.ok, &err);
        if (reader.ok)
            use(&model);
    }
    json_decref(config);
    return 0;
}
