#include "checkpoint/layouts/layout.h"

/* Where a folder holds several, the first counts. */
static const Layout *const LAYOUTS[] = {&LAYOUT_SAVED,       &LAYOUT_GGUF, &LAYOUT_DEEPSPEED,
                                        &LAYOUT_HUGGINGFACE, &LAYOUT_META, &LAYOUT_MEGATRON_DEEPSPEED,
                                        &LAYOUT_MEGATRON};

static const Layout *detect(const char *folder) {
    for (size_t i = 0; i < COUNT_OF(LAYOUTS); i++)
        if (LAYOUTS[i]->detect(folder))
            return LAYOUTS[i];
    return NULL;
}

const Layout *layout_of(const char *folder) {
    const Layout *layout = detect(folder);
    return layout ? layout : &LAYOUT_HUGGINGFACE;
}

bool layout_finds_weights(const char *folder) {
    return detect(folder);
}
