#include "common/settings/aliases.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define VALUES(...)                  \
    .values = (const AliasValue[]) { \
        __VA_ARGS__, {               \
            0                        \
        }                            \
    }
#define USUAL(text) \
    { .given = (text) }
#define OFF VALUES(USUAL("false"), USUAL("0"), USUAL("none"))
#define WARN(why) .target = TARGET_WARNING, .advice = (why)
#define REFUSE(why) .target = TARGET_ERROR, .advice = (why)

#define AS_STORED "it quantizes nothing, and the checkpoint is loaded as it is stored"
#define QUANTIZE                                      \
    .target = SETTING_DTYPE, .values = QUANTIZATIONS, \
    .advice = "use bitsandbytes, eetq, bitsandbytes-nf4, bitsandbytes-fp4, fp8, awq or gptq"
#define TEXT_ONLY VALUES(USUAL("text-generation"), USUAL("auto")), REFUSE("only text-generation is served")
#define NO_CODE OFF, WARN("a model's own code is never run")
#define MAIN_ONLY VALUES(USUAL("main")), WARN("for another revision, give its folder as the model")
#define NO_ADAPTERS OFF, REFUSE("merge one adapter into the model, with --adapter DIR")
#define ANY_LENGTH(digit) \
    { digit "*", "auto", "it turns guessing on, and a draft's length is measured, not set" }
#define NO_TUNING WARN("the scheduler needs no such tuning")
#define NO_KERNEL_CHOICE WARN("the kernels are chosen automatically")
#define NO_TRACING WARN("there is no tracing; see /metrics")
#define NO_TUNNEL OFF, WARN("run a tunnel of your own")
#define NO_MASTER WARN("ranks meet through MPI; see --hostfile")
#define FIXED_LIMIT WARN("this limit is fixed")
#define FIXED_CACHE_TYPE VALUES(USUAL("auto")), WARN("the KV cache's type follows --dtype")
#define USE_MEMORY WARN("give each rank a budget with --memory")
#define USE_REPLICAS VALUES(USUAL("1")), WARN("set the number of copies with --replicas")
#define USE_CONFIG REFUSE("put rope_scaling in the model's config.json")
#define USE_CACHE WARN("name the Hugging Face cache with HF_HUB_CACHE")
#define ALWAYS_BATCHED WARN("requests are always batched continuously; see --max-requests")
#define OWN_LOADER WARN("each rank streams its own shard, in parallel, for as long as that takes")

static const AliasValue QUANTIZATIONS[] = {{"bitsandbytes", .meant = "int8"},
                                           {"bitsandbytes8", .meant = "int8"},
                                           {"eetq", .meant = "int8"},
                                           {"dynamic_int8", .meant = "int8"},
                                           {"bitsandbytes-nf4", .meant = "nf4"},
                                           {"bitsandbytes-fp4", .meant = "fp4"},
                                           {"bitsandbytes4", .meant = "fp4"},
                                           {"fp8", .meant = "fp8"},
                                           {"awq", "auto", AS_STORED},
                                           {"awq_marlin", "auto", AS_STORED},
                                           {"gptq", "auto", AS_STORED},
                                           {"gptq_marlin", "auto", AS_STORED},
                                           {"compressed-tensors", "auto", AS_STORED},
                                           {"fbgemm_fp8", "auto", AS_STORED},
                                           {"modelopt", "auto", AS_STORED},
                                           {"modelopt_fp4", "auto", AS_STORED},
                                           {"mxfp4", "auto", AS_STORED},
                                           USUAL("none"),
                                           {0}};

static const AliasValue DRAFT_LENGTHS[] = {{"0", .meant = "off"},
                                           {"false", .meant = "off"},
                                           {"none", .meant = "off"},
                                           ANY_LENGTH("1"),
                                           ANY_LENGTH("2"),
                                           ANY_LENGTH("3"),
                                           ANY_LENGTH("4"),
                                           ANY_LENGTH("5"),
                                           ANY_LENGTH("6"),
                                           ANY_LENGTH("7"),
                                           ANY_LENGTH("8"),
                                           ANY_LENGTH("9"),
                                           {0}};

/* SageMaker's come first, because its container copies them over TGI's. */
const Alias ALIASES[] = {
    {"HF_MODEL_ID", FROM_SAGEMAKER, .target = SETTING_MODEL},
    {"SM_NUM_GPUS", FROM_SAGEMAKER, .target = SETTING_RANKS, VALUES(USUAL("0"))},
    {"HF_MODEL_QUANTIZE", FROM_SAGEMAKER, QUANTIZE},
    {"SAGEMAKER_BIND_TO_PORT", FROM_SAGEMAKER, .target = TARGET_PORT},
    {"TENSOR_PARALLEL_DEGREE", FROM_SAGEMAKER, .target = SETTING_TP, VALUES(USUAL("max"))},
    {"HF_TASK", FROM_SAGEMAKER, TEXT_ONLY},
    {"HF_MODEL_REVISION", FROM_SAGEMAKER, MAIN_ONLY},
    {"HF_MODEL_TRUST_REMOTE_CODE", FROM_SAGEMAKER, NO_CODE},
    {"MESSAGES_API_ENABLED", FROM_SAGEMAKER, VALUES(USUAL("true")), WARN("OpenAI's bodies are always taken")},

    {"MODEL_ID", FROM_TGI, .target = SETTING_MODEL},
    {"NUM_SHARD", FROM_TGI, .target = SETTING_RANKS},
    {"SHARDED", FROM_TGI, .target = SETTING_RANKS, VALUES({"false", .meant = "1"}, USUAL("true")),
     .advice = "use true or false"},
    {"QUANTIZE", FROM_TGI, QUANTIZE},
    {"DTYPE", FROM_TGI, .target = SETTING_DTYPE},
    {"MAX_CONCURRENT_REQUESTS", FROM_TGI, .target = SETTING_MAX_CONCURRENT_REQUESTS},
    {"MAX_BATCH_SIZE", FROM_TGI, .target = SETTING_MAX_REQUESTS},
    {"MAX_INPUT_TOKENS", FROM_TGI, .target = SETTING_MAX_INPUT_TOKENS},
    {"MAX_INPUT_LENGTH", FROM_TGI, .target = SETTING_MAX_INPUT_TOKENS},
    {"MAX_TOTAL_TOKENS", FROM_TGI, .target = SETTING_MAX_CONTEXT},
    {"MAX_BATCH_PREFILL_TOKENS", FROM_TGI, .target = SETTING_MAX_BATCH_TOKENS},
    {"MAX_BATCH_TOTAL_TOKENS", FROM_TGI, .target = SETTING_KV_TOKENS},
    {"GRACEFUL_TERMINATION_TIMEOUT", FROM_TGI, .target = SETTING_DRAIN_TIMEOUT},
    {"API_KEY", FROM_TGI, .target = SETTING_API_KEY},
    {"PORT", FROM_TGI, .target = TARGET_PORT},
    {"HOSTNAME", FROM_TGI_FLAG, .target = TARGET_HOST},
    {"LORA_ADAPTERS", FROM_TGI, NO_ADAPTERS},
    {"ROPE_SCALING", FROM_TGI, USE_CONFIG},
    {"ROPE_FACTOR", FROM_TGI, USE_CONFIG},
    {"TOKENIZER_CONFIG_PATH", FROM_TGI, REFUSE("put tokenizer_config.json in the model's folder")},
    {"REVISION", FROM_TGI, MAIN_ONLY},
    {"TRUST_REMOTE_CODE", FROM_TGI, NO_CODE, .is_switch = true},
    {"SPECULATE", FROM_TGI, .target = SETTING_SPECULATE, .values = DRAFT_LENGTHS},
    {"KV_CACHE_DTYPE", FROM_TGI, FIXED_CACHE_TYPE},
    {"CUDA_MEMORY_FRACTION", FROM_TGI, USE_MEMORY},
    {"CUDA_GRAPHS", FROM_TGI, NO_KERNEL_CHOICE},
    {"DISABLE_CUSTOM_KERNELS", FROM_TGI, OFF, NO_KERNEL_CHOICE, .is_switch = true},
    {"VALIDATION_WORKERS", FROM_TGI, NO_TUNING},
    {"WAITING_SERVED_RATIO", FROM_TGI, NO_TUNING},
    {"MAX_WAITING_TOKENS", FROM_TGI, NO_TUNING},
    {"MAX_BEST_OF", FROM_TGI, FIXED_LIMIT},
    {"MAX_STOP_SEQUENCES", FROM_TGI, FIXED_LIMIT},
    {"MAX_TOP_N_TOKENS", FROM_TGI, FIXED_LIMIT},
    {"MAX_CLIENT_BATCH_SIZE", FROM_TGI, FIXED_LIMIT},
    {"PAYLOAD_LIMIT", FROM_TGI, FIXED_LIMIT},
    {"PROMETHEUS_PORT", FROM_TGI, WARN("/metrics is on the HTTP port")},
    {"SHARD_UDS_PATH", FROM_TGI, NO_MASTER},
    {"MASTER_ADDR", FROM_TGI, NO_MASTER},
    {"MASTER_PORT", FROM_TGI, NO_MASTER},
    {"HUGGINGFACE_HUB_CACHE", FROM_TGI_FLAG, USE_CACHE},
    {"WEIGHTS_CACHE_OVERRIDE", FROM_TGI, USE_CACHE},
    {"JSON_OUTPUT", FROM_TGI, OFF, WARN("logs are plain text"), .is_switch = true},
    {"OTLP_ENDPOINT", FROM_TGI, NO_TRACING},
    {"OTLP_SERVICE_NAME", FROM_TGI, NO_TRACING},
    {"CORS_ALLOW_ORIGIN", FROM_TGI, WARN("add CORS headers in a proxy")},
    {"WATERMARK_GAMMA", FROM_TGI, WARN("there are no watermarks")},
    {"WATERMARK_DELTA", FROM_TGI, WARN("there are no watermarks")},
    {"NGROK", FROM_TGI, NO_TUNNEL, .is_switch = true},
    {"NGROK_AUTHTOKEN", FROM_TGI, NO_TUNNEL},
    {"NGROK_EDGE", FROM_TGI, NO_TUNNEL},
    {"DISABLE_GRAMMAR_SUPPORT", FROM_TGI, VALUES(USUAL("false")), WARN("a request may always give a grammar"),
     .is_switch = true},
    {"ENABLE_PREFILL_LOGPROBS", FROM_TGI, VALUES(USUAL("true")), WARN("a request may always ask for them"),
     .is_switch = true},
    {"USAGE_STATS", FROM_TGI, VALUES(USUAL("off")), WARN("no statistics are ever sent")},

    {"option.model_id", FROM_DJL, .target = SETTING_MODEL},
    {"option.s3url", FROM_DJL, .target = SETTING_MODEL},
    {"option.tensor_parallel_degree", FROM_DJL, .target = SETTING_TP, VALUES(USUAL("max"))},
    {"option.pipeline_parallel_degree", FROM_DJL, .target = SETTING_PP},
    {"option.quantize", FROM_DJL, QUANTIZE},
    {"option.load_in_8bit", FROM_DJL, .target = SETTING_DTYPE,
     VALUES({"true", .meant = "int8"}, USUAL("false")), .advice = "use true or false"},
    {"option.load_in_4bit", FROM_DJL, .target = SETTING_DTYPE,
     VALUES({"true", .meant = "fp4"}, USUAL("false")), .advice = "use true or false"},
    {"option.dtype", FROM_DJL, .target = SETTING_DTYPE},
    {"option.max_rolling_batch_size", FROM_DJL, .target = SETTING_MAX_REQUESTS},
    {"option.max_num_seqs", FROM_DJL, .target = SETTING_MAX_REQUESTS},
    {"option.max_rolling_batch_prefill_tokens", FROM_DJL, .target = SETTING_MAX_BATCH_TOKENS},
    {"option.max_num_batched_tokens", FROM_DJL, .target = SETTING_MAX_BATCH_TOKENS},
    {"option.max_model_len", FROM_DJL, .target = SETTING_MAX_CONTEXT},
    {"option.max_tokens", FROM_DJL, .target = SETTING_MAX_CONTEXT},
    {"option.max_input_len", FROM_DJL, .target = SETTING_MAX_INPUT_TOKENS},
    {"job_queue_size", FROM_DJL, .target = SETTING_MAX_QUEUE},
    {"engine", FROM_DJL, VALUES(USUAL("MPI"), USUAL("DeepSpeed")), WARN("ranks always run under MPI")},
    {"option.mpi_mode", FROM_DJL, VALUES(USUAL("true")), WARN("ranks always run under MPI")},
    {"option.entryPoint", FROM_DJL, VALUES(USUAL("djl_python.*")),
     REFUSE("no Python is run, so move that code to the client")},
    {"option.task", FROM_DJL, TEXT_ONLY},
    {"option.enable_lora", FROM_DJL, NO_ADAPTERS},
    {"option.save_mp_checkpoint_path", FROM_DJL,
     WARN("save shards once with `llm-cluster reshard MODEL OUT --tp N`, and serve OUT")},
    {"option.rolling_batch", FROM_DJL, VALUES(USUAL("auto")), ALWAYS_BATCHED},
    {"option.async_mode", FROM_DJL, ALWAYS_BATCHED},
    {"batch_size", FROM_DJL, ALWAYS_BATCHED},
    {"max_batch_delay", FROM_DJL, ALWAYS_BATCHED},
    {"option.revision", FROM_DJL, MAIN_ONLY},
    {"option.trust_remote_code", FROM_DJL, NO_CODE},
    {"option.speculative_draft_model", FROM_DJL, .target = SETTING_DRAFT_MODEL, OFF},
    {"option.kv_cache_dtype", FROM_DJL, FIXED_CACHE_TYPE},
    {"option.gpu_memory_utilization", FROM_DJL, USE_MEMORY},
    {"option.enforce_eager", FROM_DJL, NO_KERNEL_CHOICE},
    {"option.enable_cuda_graph", FROM_DJL, NO_KERNEL_CHOICE},
    {"option.paged_attention", FROM_DJL, VALUES(USUAL("true")), NO_KERNEL_CHOICE},
    {"option.enable_chunked_prefill", FROM_DJL, VALUES(USUAL("true")), NO_TUNING},
    {"option.enable_prefix_caching", FROM_DJL, VALUES(USUAL("true")), WARN("prefixes are always cached")},
    {"option.enable_streaming", FROM_DJL, WARN("each request says whether it is streamed")},
    {"option.output_formatter", FROM_DJL, WARN("answers have the forms of TGI and OpenAI")},
    {"option.tgi_compat", FROM_DJL, VALUES(USUAL("true")), WARN("answers have the forms of TGI and OpenAI")},
    {"option.predict_timeout", FROM_DJL, WARN("see --step-timeout")},
    {"option.checkpoint", FROM_DJL, WARN("the shards are found in the model's folder")},
    {"option.model_loading_timeout", FROM_DJL, OWN_LOADER},
    {"option.parallel_loading", FROM_DJL, OWN_LOADER},
    {"option.low_cpu_mem_usage", FROM_DJL, OWN_LOADER},
    {"option.device_map", FROM_DJL, OWN_LOADER},
    {"load_on_devices", FROM_DJL, WARN("choose GPUs with CUDA_VISIBLE_DEVICES")},
    {"minWorkers", FROM_DJL, USE_REPLICAS},
    {"maxWorkers", FROM_DJL, USE_REPLICAS},
    {"gpu.minWorkers", FROM_DJL, USE_REPLICAS},
    {"gpu.maxWorkers", FROM_DJL, USE_REPLICAS},
    {"max_idle_time", FROM_DJL, WARN("replicas are never scaled down")},
    {0},
};
_Static_assert(COUNT_OF(ALIASES) <= MAX_ALIASES, "raise MAX_ALIASES");

static bool has_form(const Alias *alias, SettingOrigin origin) {
    if (origin == ORIGIN_VARIABLE)
        return alias->source != FROM_TGI_FLAG;
    return origin == ORIGIN_FILE ? alias->source == FROM_DJL
                                 : alias->source == FROM_TGI || alias->source == FROM_TGI_FLAG;
}

static int fold(char letter) {
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

AliasName alias_name(const Alias *alias, SettingOrigin origin) {
    AliasName name = {""};
    if (!has_form(alias, origin))
        return name;
    bool is_of_server = alias->source == FROM_DJL && strncmp(alias->name, "option.", strlen("option.")) != 0;
    const char *prefix = origin == ORIGIN_FLAG                       ? "--"
                         : origin == ORIGIN_VARIABLE && is_of_server ? "SERVING_"
                                                                     : "";
    snprintf(name.text, sizeof name.text, "%s%s", prefix, alias->name);
    for (char *at = name.text; *at && origin != ORIGIN_FILE; at++)
        *at = (char)(origin == ORIGIN_FLAG ? fold(*at) : *at == '.' ? '_' : toupper((unsigned char)*at));
    return name;
}

const Alias *alias_find(const char *name, size_t length, SettingOrigin origin) {
    for (const Alias *alias = ALIASES; alias->name; alias++) {
        AliasName variable = alias_name(alias, ORIGIN_VARIABLE);
        const char *known = origin == ORIGIN_VARIABLE ? variable.text : alias->name;
        size_t same = 0;
        while (
            same < length && known[same] &&
            (origin == ORIGIN_VARIABLE ? known[same] == name[same] : fold(known[same]) == fold(name[same])))
            same++;
        if (same == length && !known[same] && has_form(alias, origin))
            return alias;
    }
    return NULL;
}

const AliasValue *alias_find_value(const Alias *alias, const char *text) {
    for (const AliasValue *value = alias->values; value && value->given; value++) {
        size_t fixed = strcspn(value->given, "*");
        if (strncasecmp(value->given, text, fixed + !value->given[fixed]) == 0)
            return value;
    }
    return NULL;
}
