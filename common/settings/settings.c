#include "common/settings/settings.h"

#include <ctype.h>
#include <stdio.h>

#define FIELD(member) OPTION_FIELD(Settings, member)
#define COUNT_UP_TO(limit) .kind = OPTION_INT, .min = 1, .max = (limit), .placeholder = "N"
#define SECONDS_OVER(least) .kind = OPTION_FLOAT, .min = (least), .max = 1000000, .placeholder = "SECONDS"

enum {
    MAX_RANKS = 4096,
    MAX_REPLICAS = 64,
    MAX_THREADS = 1024,
    MAX_QUEUE = 200000,
    MAX_TOKENS = 1 << 30,
    MAX_REQUESTS = 1 << 16
};

_Static_assert(sizeof(Dtype) == sizeof(int) && sizeof(Device) == sizeof(int) && sizeof(CpuIsa) == sizeof(int),
               "OPTION_CHOICE stores an int");

static const Choice DTYPES[] = {{"auto", DTYPE_AUTO},
                                {"fp32", DTYPE_FP32},
                                {"float32", DTYPE_FP32},
                                {"f32", DTYPE_FP32},
                                {"float", DTYPE_FP32},
                                {"fp16", DTYPE_FP16},
                                {"float16", DTYPE_FP16},
                                {"f16", DTYPE_FP16},
                                {"half", DTYPE_FP16},
                                {"bf16", DTYPE_BF16},
                                {"bfloat16", DTYPE_BF16},
                                {"int8", DTYPE_INT8},
                                {"i8", DTYPE_INT8},
                                {"int4", DTYPE_INT4},
                                {"i4", DTYPE_INT4},
                                {"nf4", DTYPE_NF4},
                                {"fp4", DTYPE_FP4},
                                {"fp8", DTYPE_FP8},
                                {NULL, 0}};

static const Choice GROUP_SIZES[] = {{"auto", 0}, {"16", 16},   {"32", 32},
                                     {"64", 64},  {"128", 128}, {NULL, 0}};

static const Choice SPECULATES[] = {{"auto", SPECULATE_AUTO}, {"off", SPECULATE_OFF}, {NULL, 0}};
static const Choice SAMPLING_DEFAULTS[] = {
    {"api", SAMPLING_DEFAULTS_API}, {"model", SAMPLING_DEFAULTS_MODEL}, {NULL, 0}};
static const Choice REASONINGS[] = {
    {"auto", REASONING_AUTO}, {"separate", REASONING_SEPARATE}, {"inline", REASONING_INLINE}, {NULL, 0}};
static const Choice DEVICES[] = {
    {"auto", DEVICE_AUTO}, {"cpu", DEVICE_CPU}, {"cuda", DEVICE_CUDA}, {NULL, 0}};

static const Choice CPU_ISAS[] = {{"auto", CPU_ISA_AUTO},
                                  {"avx512", CPU_ISA_AVX512},
                                  {"avx-512", CPU_ISA_AVX512},
                                  {"avx2", CPU_ISA_AVX2},
                                  {"portable", CPU_ISA_PORTABLE},
                                  {"neon", CPU_ISA_NEON},
                                  {NULL, 0}};

static const Option TABLE[SETTING_COUNT] = {
    [SETTING_MODEL] = {.name = "model",
                       FIELD(model),
                       .kind = OPTION_TEXT,
                       .placeholder = "MODEL",
                       .help = "a folder, a GGUF file, or org/name in the local Hugging Face cache"},
    [SETTING_ADAPTER] =
        {.name = "adapter",
         FIELD(adapter),
         .kind = OPTION_TEXT,
         .placeholder = "DIR",
         .help = "a LoRA adapter to merge while loading, or off (default: the one in the model's folder)"},
    [SETTING_RANKS] =
        {.name = "ranks",
         .letter = "n",
         FIELD(ranks),
         COUNT_UP_TO(MAX_RANKS),
         .help = "ranks in a replica (default: the hostfile's slots, else one a GPU, else tp x pp)"},
    [SETTING_REPLICAS] = {.name = "replicas",
                          FIELD(replicas),
                          COUNT_UP_TO(MAX_REPLICAS),
                          .initial = "1",
                          .help = "copies of the model, each an MPI job"},
    [SETTING_HOSTFILE] = {.name = "hostfile",
                          FIELD(hostfile),
                          .kind = OPTION_TEXT,
                          .placeholder = "FILE",
                          .help = "the hosts to run on, one \"NAME slots=N\" a line"},
    [SETTING_TP] = {.name = "tp",
                    FIELD(tp),
                    COUNT_UP_TO(MAX_RANKS),
                    .help = "ranks that share each layer (default: those of one host)"},
    [SETTING_PP] = {.name = "pp",
                    FIELD(pp),
                    COUNT_UP_TO(MAX_RANKS),
                    .help = "pipeline stages (default: one a host)"},
    [SETTING_DTYPE] = {.name = "dtype",
                       FIELD(dtype),
                       .kind = OPTION_CHOICE,
                       .choices = DTYPES,
                       .initial = "auto",
                       .placeholder = "TYPE",
                       .help = "how weights are held"},
    [SETTING_GROUP_SIZE] = {.name = "group-size",
                            FIELD(group_size),
                            .kind = OPTION_CHOICE,
                            .choices = GROUP_SIZES,
                            .placeholder = "N",
                            .help = "weights that share a scale, when they are quantized"},
    [SETTING_DEVICE] = {.name = "device",
                        FIELD(device),
                        .kind = OPTION_CHOICE,
                        .choices = DEVICES,
                        .initial = "auto",
                        .placeholder = "NAME",
                        .help = "what computes"},
    [SETTING_CPU_ISA] = {.name = "cpu-isa",
                         FIELD(cpu_isa),
                         .kind = OPTION_CHOICE,
                         .choices = CPU_ISAS,
                         .initial = "auto",
                         .placeholder = "NAME",
                         .help = "which CPU kernels"},
    [SETTING_THREADS] = {.name = "threads",
                         FIELD(threads),
                         COUNT_UP_TO(MAX_THREADS),
                         .help = "threads in a rank (default: the host's cores over its ranks)"},
    [SETTING_MEMORY] = {.name = "memory",
                        FIELD(memory),
                        .kind = OPTION_SIZE,
                        .placeholder = "SIZE",
                        .help = "a rank's budget, such as 24G (default: a share of 90% of what is free)"},
    [SETTING_MAX_CONTEXT] = {.name = "max-context",
                             FIELD(max_context),
                             COUNT_UP_TO(MAX_TOKENS),
                             .help = "the most tokens in a prompt and its answer together"},
    [SETTING_MAX_INPUT_TOKENS] = {.name = "max-input-tokens",
                                  FIELD(max_input_tokens),
                                  COUNT_UP_TO(MAX_TOKENS),
                                  .help = "the most tokens in a prompt"},
    [SETTING_MAX_BATCH_TOKENS] = {.name = "max-batch-tokens",
                                  FIELD(max_batch_tokens),
                                  COUNT_UP_TO(MAX_TOKENS),
                                  .help = "the most tokens in one step; a longer prompt is done in chunks"},
    [SETTING_MAX_REQUESTS] = {.name = "max-requests",
                              FIELD(max_requests),
                              COUNT_UP_TO(MAX_REQUESTS),
                              .help = "the most requests that a replica runs at once"},
    [SETTING_KV_TOKENS] = {.name = "kv-tokens",
                           FIELD(kv_tokens),
                           COUNT_UP_TO(MAX_TOKENS),
                           .help = "the size of the KV cache in tokens (default: from the memory)"},
    [SETTING_MAX_TOKEN_GAP] =
        {.name = "max-token-gap",
         FIELD(max_token_gap),
         SECONDS_OVER(0),
         .initial = "1",
         .help = "about the longest that other requests' prompts hold up an answer's next token"},
    [SETTING_SPECULATE] =
        {.name = "speculate",
         FIELD(speculate),
         .kind = OPTION_CHOICE,
         .choices = SPECULATES,
         .placeholder = "WHEN",
         .help = "whether to guess tokens ahead where that pays (default: auto on CPUs, off on GPUs)"},
    [SETTING_DRAFT_MODEL] = {.name = "draft-model",
                             FIELD(draft_model),
                             .kind = OPTION_TEXT,
                             .placeholder = "DIR",
                             .help = "a small model with the same tokenizer, to guess tokens ahead with"},
    [SETTING_INTERFACE] =
        {.name = "interface",
         FIELD(interface),
         .kind = OPTION_TEXT,
         .placeholder = "NAME",
         .help = "the network between hosts: an interface such as eth0, or a subnet such as 10.0.0.0/24"},
    [SETTING_TRACE] = {.name = "trace",
                       FIELD(trace),
                       .kind = OPTION_TEXT,
                       .placeholder = "FILE",
                       .help = "on stopping, write a timeline of each rank's work that Perfetto opens"},
    [SETTING_STEP_TIMEOUT] = {.name = "step-timeout",
                              FIELD(step_timeout),
                              .kind = OPTION_FLOAT,
                              .max = 1000000,
                              .initial = "300",
                              .placeholder = "SECONDS",
                              .help = "a replica ends if one step takes longer"},
    [SETTING_FIRST_GPU] = {.name = "first-gpu",
                           FIELD(first_gpu),
                           .kind = OPTION_INT,
                           .max = MAX_RANKS,
                           .placeholder = "N",
                           .help = "GPUs on rank 0's host to leave to other replicas"},
    [SETTING_HOST_RANKS] = {.name = "host-ranks",
                            FIELD(host_ranks),
                            .kind = OPTION_TEXT,
                            .placeholder = "N,N",
                            .help =
                                "the ranks of all replicas on each of this one's hosts, which they share"},
    [SETTING_REPLICA_NAME] = {.name = "replica-name",
                              FIELD(replica_name),
                              .kind = OPTION_TEXT,
                              .placeholder = "NAME",
                              .help = "what `llm-cluster status` calls this replica"},
    [SETTING_SILENCE_TIMEOUT] = {.name = "silence-timeout",
                                 FIELD(silence_timeout),
                                 SECONDS_OVER(1),
                                 .initial = "10",
                                 .help = "a process that says nothing for this long is taken for frozen"},
    [SETTING_DRAIN_TIMEOUT] = {.name = "drain-timeout",
                               FIELD(drain_timeout),
                               SECONDS_OVER(0),
                               .initial = "25",
                               .help = "how long requests in flight may go on after SIGTERM or SIGHUP"},
    [SETTING_KEY_FILE] = {.name = "key-file",
                          FIELD(key_file),
                          .kind = OPTION_TEXT,
                          .placeholder = "FILE",
                          .help = "this program's key from `llm-cluster keygen`, to encrypt ZeroMQ"},
    [SETTING_COORDINATOR] = {.name = "coordinator",
                             FIELD(coordinator),
                             .kind = OPTION_TEXT,
                             .initial = "127.0.0.1:5555",
                             .placeholder = "WHERE",
                             .help = "HOST:PORT or a ZeroMQ endpoint"},
    [SETTING_REPLICA_ADDRESS] =
        {.name = "replica-address",
         FIELD(replica_address),
         .kind = OPTION_TEXT,
         .placeholder = "WHERE",
         .help = "a second HOST:PORT to listen on, which always needs keys; serve picks one if it needs it"},
    [SETTING_MAX_QUEUE] = {.name = "max-queue",
                           FIELD(max_queue),
                           COUNT_UP_TO(MAX_QUEUE),
                           .initial = "10000",
                           .help = "the most requests that may wait for a replica; more are refused"},
    [SETTING_MAX_CONCURRENT_REQUESTS] =
        {.name = "max-concurrent-requests",
         FIELD(max_concurrent_requests),
         COUNT_UP_TO(MAX_QUEUE),
         .help = "the most requests that may run or wait, in all; more are refused"},
    [SETTING_REPLICA_WAIT] = {.name = "replica-wait",
                              FIELD(replica_wait),
                              SECONDS_OVER(0),
                              .initial = "30",
                              .help = "how long a request waits while no replica is ready or loading"},
    [SETTING_SAMPLING_DEFAULTS] = {.name = "sampling-defaults",
                                   FIELD(sampling_defaults),
                                   .kind = OPTION_CHOICE,
                                   .choices = SAMPLING_DEFAULTS,
                                   .initial = "api",
                                   .placeholder = "FROM",
                                   .help = "whose sampling applies where a request names none"},
    [SETTING_TOOL_FORMAT] = {.name = "tool-format",
                             FIELD(tool_format),
                             .kind = OPTION_TEXT,
                             .placeholder = "NAME",
                             .help = "how the model writes tool calls, in place of what is detected"},
    [SETTING_REASONING] = {.name = "reasoning",
                           FIELD(reasoning),
                           .kind = OPTION_CHOICE,
                           .choices = REASONINGS,
                           .initial = "auto",
                           .placeholder = "HOW",
                           .help = "whether thoughts leave the content of chat completions"},
    [SETTING_HTTP] = {.name = "http",
                      FIELD(http),
                      .kind = OPTION_TEXT,
                      .initial = "127.0.0.1:8080",
                      .placeholder = "WHERE",
                      .help = "HOST:PORT for the OpenAI, TGI and SageMaker routes, or off"},
    [SETTING_API_KEY] = {.name = "api-key",
                         FIELD(api_key),
                         .kind = OPTION_TEXT,
                         .secret = true,
                         .placeholder = "KEY",
                         .help = "HTTP clients must send it as a bearer token; best given as LLM_API_KEY"},
    [SETTING_TLS_CERT] = {.name = "tls-cert",
                          FIELD(tls_cert),
                          .kind = OPTION_TEXT,
                          .placeholder = "FILE",
                          .help = "serve HTTPS with this PEM certificate, followed by its chain"},
    [SETTING_TLS_KEY] = {.name = "tls-key",
                         FIELD(tls_key),
                         .kind = OPTION_TEXT,
                         .placeholder = "FILE",
                         .help = "the certificate's private key"},
    [SETTING_MAX_CONNECTIONS] = {.name = "max-connections",
                                 FIELD(max_connections),
                                 COUNT_UP_TO(1 << 20),
                                 .initial = "2048",
                                 .help = "past this many HTTP connections, requests get status 429"},
    [SETTING_STREAM_KEEP_ALIVE] =
        {.name = "stream-keep-alive",
         FIELD(stream_keep_alive),
         SECONDS_OVER(0),
         .initial = "15",
         .help = "an HTTP stream that has been quiet for this long gets a sign of life"},
    [SETTING_INSECURE] = {.name = "insecure",
                          FIELD(insecure),
                          .kind = OPTION_SWITCH,
                          .help = "let the coordinator listen beyond loopback, open to all who reach it"},
    [SETTING_QUIET] = {.name = "quiet",
                       .letter = "q",
                       FIELD(quiet),
                       .kind = OPTION_SWITCH,
                       .help = "log only warnings and errors"},
    [SETTING_CONFIG] = {.name = "config",
                        FIELD(config),
                        .kind = OPTION_TEXT,
                        .placeholder = "FILE",
                        .help = "read settings from FILE, one \"key = value\" a line"},
};

const Option *settings_option(SettingId id) {
    return &TABLE[id];
}

const char *cpu_isa_name(CpuIsa isa) {
    const Choice *choice = CPU_ISAS;
    while (choice->value != (int)isa)
        choice++;
    return choice->name;
}

const char *settings_cpu_only(const Settings *settings) {
    if (settings->dtype == DTYPE_FP32)
        return "--dtype fp32";
    return settings->cpu_isa != CPU_ISA_AUTO ? "--cpu-isa" : NULL;
}

VariableName settings_variable_of(const char *setting_name) {
    VariableName name;
    snprintf(name.text, sizeof name.text, VARIABLE_PREFIX "%s", setting_name);
    for (char *at = name.text; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return name;
}

VariableName settings_variable(SettingId id) {
    return settings_variable_of(settings_option(id)->name);
}
