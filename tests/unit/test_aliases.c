/* The settings of TGI, SageMaker and DJL. */
#include "tests/unit/unit.h"

#include "common/file.h"
#include "common/settings/aliases.h"
#include "common/settings/properties.h"
#include "common/settings/read.h"

#include <sys/stat.h>
#include <unistd.h>

static char home[] = "/tmp/llm-aliases-XXXXXX";
static Settings settings;
static Error err;

/* The tests run in `home`, where the folder "ml" stands in for SageMaker's. */
static const Usage SERVE = {.name = "serve",
                            .settings = SETTING_SPAN(0, SETTING_COUNT - 1),
                            .takes_aliases = true,
                            .sagemaker_model = "ml"};
static const Usage RUN = {.name = "run", .settings = SETTINGS_OF_REPLICA};

/* As a shell would: "NAME=value ... program --flag value ...". */
static bool read_command(const char *command) {
    char line[512], *words[32];
    int count = 0;
    snprintf(line, sizeof line, "%s", command);
    clearenv();
    for (char *rest = line, *word; (word = strsep(&rest, " "));) {
        char *value = count == 0 ? strchr(word, '=') : NULL;
        if (value) {
            *value = '\0';
            setenv(word, value + 1, 1);
        } else
            words[count++] = word;
    }
    require(count > 0);
    return settings_read(strcmp(words[0], "run") == 0 ? &RUN : &SERVE, count, words, &settings, NULL, &err);
}

#define READ(command) assert_ok(read_command(command), err)
#define REFUSED(command, words) assert_refused(read_command(command), err, words)

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    require(file);
    fputs(text, file);
    fclose(file);
}

static void test_speculation(void **state) {
    READ("serve m --speculate 3");
    assert_int_equal(settings.speculate, SPECULATE_AUTO);
    assert_non_null(strstr(settings.notes, "--speculate=3: it turns guessing on"));
    READ("SPECULATE=0 serve m");
    assert_int_equal(settings.speculate, SPECULATE_OFF);
    READ("serve m --speculate off");
    assert_true(settings.speculate == SPECULATE_OFF && !settings.notes[0]);
    REFUSED("run m --speculate 3", "--speculate");
    REFUSED("LLM_DRAFT_MODEL=d run m --speculate off", "--draft-model has no use with --speculate off");

    READ("OPTION_SPECULATIVE_DRAFT_MODEL=. serve m");
    assert_string_equal(settings.draft_model, ".");
    READ("OPTION_SPECULATIVE_DRAFT_MODEL=s3://bucket/small serve m");
    assert_true(!settings.draft_model[0] && strstr(settings.notes, "s3://bucket/small is not on this host"));
}

static void test_the_variables_of_tgi(void **state) {
    READ("MODEL_ID=m NUM_SHARD=3 DTYPE=bfloat16 MAX_CONCURRENT_REQUESTS=4 MAX_INPUT_LENGTH=5 "
         "MAX_TOTAL_TOKENS=6 "
         "MAX_BATCH_PREFILL_TOKENS=7 MAX_BATCH_TOTAL_TOKENS=8 MAX_BATCH_SIZE=9 PORT=3000 API_KEY=k "
         "HOSTNAME=pod serve");
    assert_string_equal(settings.model, "m");
    assert_true(settings.ranks == 3 && settings.dtype == DTYPE_BF16 && settings.max_concurrent_requests == 4);
    assert_true(settings.max_input_tokens == 5 && settings.max_context == 6 &&
                settings.max_batch_tokens == 7);
    assert_true(settings.kv_tokens == 8 && settings.max_requests == 9);
    assert_string_equal(settings.http, "127.0.0.1:3000");
    assert_string_equal(settings.api_key, "k");
    assert_string_equal(settings.aliases[SETTING_RANKS].text, "NUM_SHARD");
    assert_string_equal(settings.notes, "");
    assert_true(settings_is_variable("API_KEY=k") && !settings_is_variable("PORT=1"));

    READ("NUM_SHARD=3 DTYPE=junk run m");
    assert_true(settings.ranks == 0 && settings.dtype == DTYPE_AUTO);
    REFUSED("NUM_SHARD=many serve m", "NUM_SHARD: \"many\" is not a whole number");
    REFUSED("PORT=70000 serve m", "PORT: \"70000\" is not a whole number from 1 to 65535");
}

static void test_the_flags_of_tgi(void **state) {
    READ("serve --model-id m --num_shard=2 --trust-remote-code --quantize eetq --port 80 --hostname ::");
    assert_true(settings.ranks == 2 && settings.dtype == DTYPE_INT8);
    assert_string_equal(settings.model, "m");
    assert_string_equal(settings.http, "[::]:80");
    assert_string_equal(settings.notes,
                        "--trust-remote-code has no effect: a model's own code is never run\n");
    REFUSED("serve m --num-shard 2 -n 3", "--num-shard: it sets the same thing as --ranks");
    REFUSED("serve m --http off --port 1", "--port: it sets the same thing as --http");
    REFUSED("serve m --port 1 --port 2", "--port needs one value");
    REFUSED("serve m --port --quiet", "--port needs one value");
    REFUSED("serve m --num-shards 2", "Did you mean --num-shard?");
    REFUSED("run m --num-shard 2", "unknown flag");
}

static void test_quantizing(void **state) {
    READ("HF_MODEL_QUANTIZE=BitsAndBytes serve m");
    assert_int_equal(settings.dtype, DTYPE_INT8);
    READ("QUANTIZE=bitsandbytes-nf4 serve m");
    assert_int_equal(settings.dtype, DTYPE_NF4);
    READ("DTYPE=float16 QUANTIZE=bitsandbytes-fp4 serve m");
    assert_int_equal(settings.dtype, DTYPE_FP4);
    assert_string_equal(settings.notes, "DTYPE has no effect: QUANTIZE overrides it\n");
    READ("DTYPE=float16 QUANTIZE=awq serve m"); /* fp16 would dequantize it */
    assert_int_equal(settings.dtype, DTYPE_AUTO);
    assert_non_null(strstr(settings.notes, "QUANTIZE=awq: it quantizes nothing"));
    READ("QUANTIZE=fp8 serve m");
    assert_int_equal(settings.dtype, DTYPE_FP8);
    REFUSED("QUANTIZE=exl2 serve m", "QUANTIZE: \"exl2\" is not supported; use bitsandbytes");
}

static void test_what_is_overridden_is_named_but_not_shown(void **state) {
    READ("LLM_RANKS=1 NUM_SHARD=junk MODEL_ID=a HF_MODEL_ID=b API_KEY=secret LLM_API_KEY=k PORT=1 serve "
         "--http off");
    assert_int_equal(settings.ranks, 1);
    assert_string_equal(settings.model, "b");
    assert_string_equal(settings.http, "off");
    assert_string_equal(settings.notes, "MODEL_ID has no effect: HF_MODEL_ID overrides it\n"
                                        "NUM_SHARD has no effect: LLM_RANKS overrides it\n"
                                        "API_KEY has no effect: LLM_API_KEY overrides it\n"
                                        "PORT has no effect: --http overrides it\n");
    READ("LLM_RANKS=1 LLM_HTTP=0.0.0.0:1 serve m --num-shard 2 --port 2");
    assert_int_equal(settings.ranks, 2);
    assert_string_equal(settings.http, "0.0.0.0:2");
}

static void test_no_alias_passes_in_silence(void **state) {
    READ("serve m");
    static Settings plain;
    plain = settings;
    for (const Alias *alias = ALIASES; alias->name; alias++) {
        char command[128];
        if (alias->source == FROM_TGI_FLAG)
            snprintf(command, sizeof command, "serve m %s=77", alias_name(alias, ORIGIN_FLAG).text);
        else
            snprintf(command, sizeof command, "%s=77 serve m", alias_name(alias, ORIGIN_VARIABLE).text);
        if (read_command(command) && !settings.notes[0] &&
            memcmp(plain.origins, settings.origins, sizeof plain.origins) == 0)
            fail_msg("%s did nothing", command);
    }
    READ("OPTION_NOVEL=1 OPTION_MAX_MODEL_LEN=9 SERVING_JOB_QUEUE_SIZE=8 serve m");
    assert_true(settings.max_context == 9 && settings.max_queue == 8);
    assert_string_equal(settings.notes, "OPTION_NOVEL has no effect: it is unknown\n");
    REFUSED("LORA_ADAPTERS=a serve m", "LORA_ADAPTERS: \"a\" is not supported; merge");
}

static void test_sagemaker(void **state) {
    REFUSED("serve", "no model is given");
    assert_int_equal(mkdir("ml", 0700), 0);
    READ("SM_NUM_GPUS=0 serve");
    assert_string_equal(settings.model, "ml");
    assert_string_equal(settings.http, "0.0.0.0:8080");
    READ("HF_MODEL_ID=ml/ SM_NUM_GPUS=4 serve");
    assert_string_equal(settings.http, "0.0.0.0:8080");
    assert_int_equal(settings.ranks, 4);
    READ("SAGEMAKER_BIND_TO_PORT=9000 HF_MODEL_ID=m serve");
    assert_string_equal(settings.http, "0.0.0.0:9000");

    static const char *const ELSEWHERE[] = {"HF_MODEL_ID=mlx serve", "serve ml", "LLM_MODEL=ml serve",
                                            "LLM_HTTP=127.0.0.1:8080 serve"};
    for (size_t i = 0; i < COUNT_OF(ELSEWHERE); i++) {
        READ(ELSEWHERE[i]);
        assert_string_equal(settings.http, "127.0.0.1:8080");
    }
}

static void test_serving_properties(void **state) {
    assert_int_equal(mkdir("m", 0700), 0);
    write_file("m/config.json", "");
    write_file(
        "m/serving.properties",
        "engine=MPI\noption.dtype=fp16\noption.quantize=bitsandbytes8\noption.tensor_parallel_degree=2\n"
        "option.pipeline_parallel_degree=3\noption.max_rolling_batch_size=4\noption.max_model_len=1\n"
        "option.max_model_len=5\noption.entryPoint=djl_python.deepspeed\noption.save_mp_checkpoint_path=/"
        "x\n");
    static const char *const WAYS[] = {"serve m", "serve --config m/serving.properties",
                                       "run --config m/serving.properties"};
    for (size_t i = 0; i < COUNT_OF(WAYS); i++) {
        READ(WAYS[i]);
        assert_string_equal(settings.model, "m");
        assert_true(settings.tp == 2 && settings.pp == 3 && settings.max_requests == 4);
        assert_true(settings.max_context == 5 && settings.dtype == DTYPE_INT8);
        assert_string_equal(settings.notes,
                            "option.max_model_len on line 7 has no effect: line 8 overrides it\n"
                            "option.dtype has no effect: option.quantize overrides it\n"
                            "option.save_mp_checkpoint_path has no effect: save shards once with "
                            "`llm-cluster reshard MODEL OUT --tp N`, and serve OUT\n");
    }
    READ("MAX_TOTAL_TOKENS=6 serve m --tp 1");
    assert_true(settings.tp == 1 && settings.max_context == 6);

    write_file("djl", "option.model_id=m\noption.tensor_parallel_degree=max\n");
    READ("serve --config djl");
    assert_true(settings.tp == 0 && settings.pp == 0);
    assert_string_equal(settings.notes,
                        "the model's serving.properties has no effect: --config takes its place\n");
}

static void test_a_folder_may_only_point_at_the_model(void **state) {
    assert_int_equal(mkdir("ml", 0700), 0);
    assert_int_equal(mkdir("ml/weights", 0700), 0);
    write_file("ml/serving.properties", "option.model_id=weights");
    READ("serve");
    assert_non_null(strstr(settings.model, "/ml/weights"));
    assert_string_equal(settings.http, "0.0.0.0:8080");
    write_file("ml/config.json", "");
    READ("serve ml");
    assert_string_equal(settings.model, "ml");
    assert_string_equal(settings.notes, "option.model_id has no effect: --model overrides it\n");
}

static void test_bad_properties(void **state) {
    static const char *const CASES[][2] = {
        {"\noption.max_model_length=1",
         "line 2: unknown key \"option.max_model_length\". Did you mean option.max_model_len?"},
        {"insecure=true", "unknown key \"insecure\""}, /* a downloaded model must not open the server */
        {"option.dtype=", "option.dtype has no value"},
        {"option.tensor_parallel_degree=2 # two",
         "line 1: option.tensor_parallel_degree: \"2 # two\" is not a whole"},
        {"option.model_id=s3://bucket/model", "nothing is downloaded"},
        {"option.entryPoint=model.py", "no Python is run"},
        {"option.model_id=C:\\users", "\\u is not followed"},
        {"option.model_id=\\ud83d", "\\u is not followed"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_file("djl.properties", CASES[i][0]);
        REFUSED("serve --config djl.properties", CASES[i][1]);
    }
}

/* The expected values follow the specification of java.util.Properties.load. */
static void test_the_syntax_of_properties(void **state) {
    char text[] = "# a comment does not go on \\\n"
                  "a = 1\r\n"
                  "  ! another\r"
                  "b:2=3\n"
                  "c   4 5\n"
                  "d\\:\\ e = one, \\\r\n    #two\\\\\n"
                  "f=\\u00e9\\u20AC\\ud83d\\ude00\\t\\q\n"
                  "g=last\\\n\n"
                  "h\n"
                  "i = = \\";
    static const Property EXPECTED[] = {
        {"a", "1", 2},      {"b", "2=3", 4},  {"c", "4 5", 5}, {"d: e", "one, #two\\", 6},
        {"f", "é€😀\tq", 8}, {"g", "last", 9}, {"h", "", 11},   {"i", "=", 12}};
    Lines lines;
    Property property;
    assert_ok(lines_start((Bytes){text, strlen(text)}, "text", &lines, &err), err);
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++) {
        assert_ok(properties_next(&lines, &property, &err) && property.key, err);
        assert_string_equal(property.key, EXPECTED[i].key);
        assert_string_equal(property.value, EXPECTED[i].value);
        assert_int_equal(property.line, EXPECTED[i].line);
    }
    assert_true(properties_next(&lines, &property, &err) && !property.key);
}

static void test_the_manual_lists_every_alias(void **state) {
    Bytes manual;
    assert_ok(file_read(FIXTURES "/../../docs/migrating.md", MIB, &manual, &err), err);
    for (const Alias *alias = ALIASES; alias->name; alias++) {
        AliasName flag = alias_name(alias, ORIGIN_FLAG);
        char quoted[64];
        snprintf(quoted, sizeof quoted, "`%s`", alias->source == FROM_TGI_FLAG ? flag.text : alias->name);
        if (!strstr(manual.data, quoted))
            fail_msg("docs/migrating.md lacks %s", quoted);
    }
    free(manual.data);
}

static int empty_home(void **state) {
    static const char *const PATHS[] = {
        "m/config.json",         "m/serving.properties", "m",  "ml/config.json",
        "ml/serving.properties", "ml/weights",           "ml", "djl",
        "djl.properties"};
    for (size_t i = 0; i < COUNT_OF(PATHS); i++)
        remove(PATHS[i]);
    return 0;
}

static int enter_home(void **state) {
    return mkdtemp(home) ? chdir(home) : -1;
}

static int remove_home(void **state) {
    return rmdir(home);
}

#define TEST(name) cmocka_unit_test_teardown(name, empty_home)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_variables_of_tgi),
        TEST(test_the_flags_of_tgi),
        TEST(test_quantizing),
        TEST(test_what_is_overridden_is_named_but_not_shown),
        TEST(test_no_alias_passes_in_silence),
        TEST(test_sagemaker),
        TEST(test_serving_properties),
        TEST(test_a_folder_may_only_point_at_the_model),
        TEST(test_bad_properties),
        TEST(test_the_syntax_of_properties),
        TEST(test_the_manual_lists_every_alias),
    };
    return cmocka_run_group_tests(tests, enter_home, remove_home);
}
