/* One table gives each setting a flag (--max-context), a variable (LLM_MAX_CONTEXT) and a key in
 * --config FILE. A flag beats a variable, which beats the file. A program starts like this:
 *
 *     static const Usage USAGE = {.name = "llm-worker", .summary = "...", .example = "...",
 *                                 .settings = SETTINGS_OF_WORKER};
 *     if (!settings_read(&USAGE, argc, argv, &settings, NULL, &err))
 *         return log_failure(&err);
 *     if (settings.help)
 *         return settings_print_help(&USAGE);
 *     settings_log(&USAGE, &settings);
 */
#pragma once

#include "common/settings/option.h"
#include "common/tensor/dtype.h"

#include <limits.h>

typedef enum {
    SETTING_MODEL,
    SETTING_ADAPTER,
    SETTING_RANKS,
    SETTING_REPLICAS,
    SETTING_HOSTFILE,
    SETTING_TP,
    SETTING_PP,
    SETTING_DTYPE,
    SETTING_GROUP_SIZE,
    SETTING_DEVICE,
    SETTING_CPU_ISA,
    SETTING_THREADS,
    SETTING_MEMORY,
    SETTING_MAX_CONTEXT,
    SETTING_MAX_INPUT_TOKENS,
    SETTING_MAX_BATCH_TOKENS,
    SETTING_MAX_REQUESTS,
    SETTING_KV_TOKENS,
    SETTING_MAX_TOKEN_GAP,
    SETTING_SPECULATE,
    SETTING_DRAFT_MODEL,
    SETTING_INTERFACE,
    SETTING_TRACE,
    SETTING_STEP_TIMEOUT,
    SETTING_FIRST_GPU,
    SETTING_HOST_RANKS,
    SETTING_HOST_ROOM,
    SETTING_SERVED_MODEL_NAME,
    SETTING_REPLICA_NAME,
    SETTING_MODEL_VERSION,
    SETTING_SILENCE_TIMEOUT,
    SETTING_DRAIN_TIMEOUT,
    SETTING_KEY_FILE,
    SETTING_COORDINATOR,
    SETTING_REPLICA_ADDRESS,
    SETTING_MAX_QUEUE,
    SETTING_MAX_CONCURRENT_REQUESTS,
    SETTING_REPLICA_WAIT,
    SETTING_SAMPLING_DEFAULTS,
    SETTING_TOOL_FORMAT,
    SETTING_REASONING,
    SETTING_HTTP,
    SETTING_API_KEY,
    SETTING_API_KEY_FILE,
    SETTING_TLS_CERT,
    SETTING_TLS_KEY,
    SETTING_MAX_CONNECTIONS,
    SETTING_STREAM_KEEP_ALIVE,
    SETTING_ACCESS_LOG,
    SETTING_INSECURE,
    SETTING_MIN_RANKS,
    SETTING_QUIET,
    SETTING_CONFIG,
    SETTING_COUNT,
} SettingId;

enum { MAX_REPLICAS = 64 }; /* of a model */

typedef uint64_t SettingSet;
#define SETTING_BIT(id) ((SettingSet)1 << (id))
#define SETTING_SPAN(first, last) (SETTING_BIT((last) + 1) - SETTING_BIT(first))

/* Every program takes these, whether or not its Usage lists them. */
#define SETTINGS_OF_ALL (SETTING_BIT(SETTING_QUIET) | SETTING_BIT(SETTING_CONFIG))
#define SETTINGS_OF_MODEL SETTING_SPAN(SETTING_MODEL, SETTING_ADAPTER)
#define SETTINGS_OF_REPLICA (SETTINGS_OF_MODEL | SETTING_SPAN(SETTING_TP, SETTING_STEP_TIMEOUT))
#define SETTINGS_OF_WORKER (SETTINGS_OF_REPLICA | SETTING_SPAN(SETTING_FIRST_GPU, SETTING_COORDINATOR))
#define SETTINGS_OF_ANSWERS SETTING_SPAN(SETTING_SAMPLING_DEFAULTS, SETTING_TOOL_FORMAT)
#define SETTINGS_OF_CLIENT SETTING_SPAN(SETTING_KEY_FILE, SETTING_COORDINATOR)
#define SETTINGS_OF_REQUESTS (SETTINGS_OF_CLIENT | SETTING_BIT(SETTING_SERVED_MODEL_NAME))
#define SETTINGS_OF_COORDINATOR SETTING_SPAN(SETTING_SILENCE_TIMEOUT, SETTING_INSECURE)

enum { MODEL_NAME_BYTES = 256, MODEL_VERSION_BYTES = 64 }; /* with the NUL */

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } Device;
typedef enum { CPU_ISA_AUTO, CPU_ISA_AVX512, CPU_ISA_AVX2, CPU_ISA_NEON, CPU_ISA_PORTABLE } CpuIsa;
typedef enum { SPECULATE_BY_DEVICE, SPECULATE_AUTO, SPECULATE_OFF } Speculate;
typedef enum { SAMPLING_DEFAULTS_API, SAMPLING_DEFAULTS_MODEL } SamplingDefaults;
typedef enum { REASONING_AUTO, REASONING_SEPARATE, REASONING_INLINE } Reasoning;
typedef enum { ORIGIN_DEFAULT, ORIGIN_FILE, ORIGIN_VARIABLE, ORIGIN_FLAG } SettingOrigin;

/* Another server's name for a setting. */
typedef struct {
    char text[48];
} AliasName;

/* Plain data, so that one rank can send it to the others. A number is 0 and a text is empty where it was
 * not given and has no fixed default. */
typedef struct {
    char model[PATH_MAX];   /* as typed; see model_folder_find */
    char adapter[PATH_MAX]; /* a folder, or "off" in any case */
    int ranks, replicas, min_ranks;
    char hostfile[PATH_MAX];
    int tp, pp;
    Dtype dtype;
    int group_size;
    Device device;
    int first_gpu;
    char host_ranks[5120]; /* numbers with commas between */
    char host_room[12288]; /* likewise, in KiB */
    CpuIsa cpu_isa;
    int threads;
    uint64_t memory; /* bytes for each rank */
    int max_context, max_input_tokens, max_batch_tokens, max_requests, kv_tokens;
    float max_token_gap; /* seconds */
    Speculate speculate;
    char draft_model[PATH_MAX]; /* as typed, like the model */
    char interface[64];
    char trace[PATH_MAX];
    float step_timeout; /* seconds */
    char replica_name[64];
    char served_model_name[MODEL_NAME_BYTES], model_version[MODEL_VERSION_BYTES];
    float silence_timeout, drain_timeout, replica_wait; /* seconds */
    char key_file[PATH_MAX];
    char coordinator[256], replica_address[256];
    int max_queue, max_concurrent_requests;
    SamplingDefaults sampling_defaults;
    char tool_format[32];
    Reasoning reasoning;
    char http[256]; /* HOST:PORT, or "off" in any case */
    char api_key[1024], api_key_file[PATH_MAX];
    char tls_cert[PATH_MAX], tls_key[PATH_MAX];
    int max_connections;
    float stream_keep_alive;   /* seconds */
    char access_log[PATH_MAX]; /* "-" is stdout */
    bool insecure;
    bool quiet; /* log only warnings and errors */
    char config[PATH_MAX];

    bool help; /* the user asked for it, and nothing else was read */
    SettingOrigin origins[SETTING_COUNT];
    AliasName aliases[SETTING_COUNT]; /* empty where it was given by our own name */
    char notes[4096];                 /* lines for settings_warn about other servers' settings */
} Settings;

/* What a program or a subcommand takes. */
typedef struct {
    const char *name; /* "llm-cluster run" */
    const char *summary, *example;
    SettingSet settings;      /* those that it honours. With SETTING_MODEL, a model is required */
    SettingSet without_model; /* if not 0, the model may be left out, and it then honours these instead */
    const Option *options;    /* its own flags, which have no variable or key */
    size_t option_count;
    bool takes_aliases;          /* other servers' flags and variables, and the model's serving.properties */
    const char *sagemaker_model; /* with those: the folder that is the model if none is given */
} Usage;

/* A row of the table. Its field lies in Settings. */
const Option *settings_option(SettingId id);

typedef struct {
    char text[48];
} VariableName;

#define VARIABLE_PREFIX "LLM_"

/* "LLM_MAX_CONTEXT" */
VariableName settings_variable(SettingId id);
VariableName settings_variable_of(const char *setting_name);

/* As --cpu-isa spells it. */
const char *cpu_isa_name(CpuIsa isa);

/* The setting, as typed, that only the CPU can honour; or NULL. */
const char *settings_cpu_only(const Settings *settings);
