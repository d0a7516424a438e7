/* Finds the two modules in lib/, beside the running program's bin/. */
#include "common/file.h"
#include "kernels/cuda/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PROBE "../lib/libllm_cuda_probe.so"

static const void *load_symbol(const char *module, const char *name, Error *err) {
    Path folder, path;
    if (!realpath("/proc/self/exe", folder.text)) {
        error_runtime(err, "cannot find my own folder through /proc: %s", strerror(errno));
        return NULL;
    }
    *strrchr(folder.text, '/') = '\0';
    if (!path_join(&path, folder.text, module, err))
        return NULL;
    if (!file_exists(path.text)) {
        error_input(err, "this build has no CUDA backend (%s). Build again with the CUDA Toolkit", path.text);
        return NULL;
    }
    void *handle = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    const void *symbol = handle ? dlsym(handle, name) : NULL;
    if (!symbol)
        error_input(err, "the CUDA backend does not load: %s. Put NVIDIA's libraries on LD_LIBRARY_PATH",
                    dlerror());
    return symbol;
}

int cuda_count_gpus(Error *why) {
    int (*const *count)(Error *) = load_symbol(PROBE, "llm_cuda_count", why);
    return count ? (*count)(why) : 0;
}

GpuOrder cuda_order_gpus(void) {
    Error ignored;
    GpuOrder order = {0};
    void (*const *find_order)(GpuOrder *) = load_symbol(PROBE, "llm_cuda_order", &ignored);
    if (find_order)
        (*find_order)(&order);
    return order;
}

bool cuda_driver_is_present(void) {
    return file_exists("/dev/nvidiactl");
}

const CudaPlugin *cuda_plugin_load(Error *err) {
    const CudaPlugin *plugin = load_symbol("../lib/libllm_cuda.so", "llm_cuda_plugin", err);
    if (plugin && strcmp(plugin->version, LLM_VERSION) != 0) {
        error_input(err, "libllm_cuda.so is version %s, but this program is %s. Install them together",
                    plugin->version, LLM_VERSION);
        return NULL;
    }
    return plugin;
}
