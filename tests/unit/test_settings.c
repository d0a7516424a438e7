#include "tests/unit/unit.h"

#include "common/settings/read.h"
#include "common/settings/settings.h"

#include <unistd.h>

typedef struct {
    const char *prompt;
    OptionList stop;
    OptionalUint64 seed;
    int count;
} Own;

static const Option OWN_OPTIONS[] = {
    {.name = "prompt", OPTION_FIELD(Own, prompt), .kind = OPTION_BORROWED, .placeholder = "TEXT"},
    {.name = "stop", OPTION_FIELD(Own, stop), .kind = OPTION_LIST},
    {.name = "seed", OPTION_FIELD(Own, seed), .kind = OPTION_UINT64},
    {.name = "count", OPTION_FIELD(Own, count), .kind = OPTION_INT, .max = 9, .initial = "7"},
};

static const Usage EVERYTHING = {.name = "test",
                                 .settings = SETTING_SPAN(0, SETTING_COUNT - 1),
                                 .options = OWN_OPTIONS,
                                 .option_count = COUNT_OF(OWN_OPTIONS)};
static const Usage COORDINATOR = {.name = "llm-coordinator", .settings = SETTINGS_OF_COORDINATOR};

static Settings settings;
static Own own;
static Error err;
static char config[] = "/tmp/llm-settings-XXXXXX";

static bool read_words(const Usage *usage, char **words) {
    int count = 0;
    while (words[count])
        count++;
    own = (Own){0};
    return settings_read(usage, count, words, &settings, &own, &err);
}

#define READ_AS(usage, ...) read_words(usage, (char *[]){"program", __VA_ARGS__, NULL})
#define READ(...) READ_AS(&EVERYTHING, "folder", __VA_ARGS__)

static char *write_config(const char *text) {
    FILE *file = fopen(config, "w");
    require(file);
    fputs(text, file);
    fclose(file);
    return config;
}

#define READ_FILE(text) READ("--config", write_config(text))

static void test_defaults(void **state) {
    assert_ok(READ_AS(&EVERYTHING, "folder"), err);
    assert_string_equal(settings.model, "folder");
    assert_string_equal(settings.coordinator, "127.0.0.1:5555");
    assert_true(settings.step_timeout == 300 && settings.replicas == 1 && settings.dtype == DTYPE_AUTO);
    assert_true(!settings.tp && !settings.pp && !settings.threads && !settings.memory &&
                !settings.max_context);
    assert_int_equal(own.count, 7);
    assert_refused(READ_AS(&EVERYTHING, "--tp", "2"), err, "no model is given");
}

static void test_a_flag_beats_a_variable_which_beats_the_file(void **state) {
    setenv("LLM_CONFIG", write_config("tp = 1\npp = 1\nmax-context = 1\nthreads = 1\n"), 1);
    setenv("LLM_TP", "not read", 1);
    setenv("LLM_MAX_CONTEXT", "2", 1);
    setenv("LLM_THREADS", "", 1);
    assert_ok(READ("--tp", "3"), err);
    assert_true(settings.tp == 3 && settings.origins[SETTING_TP] == ORIGIN_FLAG);
    assert_true(settings.max_context == 2 && settings.origins[SETTING_MAX_CONTEXT] == ORIGIN_VARIABLE);
    assert_true(settings.pp == 1 && settings.threads == 1 && settings.origins[SETTING_PP] == ORIGIN_FILE);
    assert_int_equal(settings.origins[SETTING_DTYPE], ORIGIN_DEFAULT);
    assert_refused(READ("--pp", "3"), err, "LLM_TP: \"not read\"");
}

static void test_flag_spellings(void **state) {
    assert_ok(READ("-n", "4", "--max_context=9", "--dtype", "Half", "--insecure", "--quiet=no", "--cpu-isa",
                   "AVX2"),
              err);
    assert_true(settings.ranks == 4 && settings.max_context == 9 && settings.dtype == DTYPE_FP16);
    assert_true(settings.insecure && !settings.quiet);
    assert_string_equal(cpu_isa_name(settings.cpu_isa), "avx2");

    assert_ok(READ("--prompt", "--help", "--stop", "a", "--stop=--tp", "--seed", "18446744073709551615"),
              err);
    assert_string_equal(own.prompt, "--help");
    assert_true(!settings.help && own.stop.count == 2 && own.seed.given && own.seed.value == UINT64_MAX);
    assert_string_equal(own.stop.items[1], "--tp");

    assert_ok(READ_AS(&EVERYTHING, "--help"), err);
    assert_true(settings.help);
}

static void test_bad_flags(void **state) {
    assert_refused(READ("--max-contxt=5"), err, "unknown flag --max-contxt. Did you mean --max-context?");
    assert_refused(READ("-np", "4"), err, "Did you mean -n?");
    assert_refused(READ("--coord", "x"), err, "Did you mean --coordinator?");
    assert_refused(READ("--xylophone"), err, "See `test --help`");
    assert_refused(READ("--tp"), err, "--tp needs a value");
    assert_refused(READ("--prompt", "--quiet"), err, "--prompt needs a value");
    assert_refused(READ("--tp", "2", "--tp", "3"), err, "--tp is given twice");
    assert_refused(READ("--prompt", "a", "--prompt", "b"), err, "--prompt is given twice");
    assert_refused(READ("another"), err, "unexpected argument \"another\"");
    assert_refused(READ_AS(&COORDINATOR, "--tp", "2"), err, "--tp does not apply to llm-coordinator");
}

static void test_bad_values(void **state) {
    static char *const BAD[] = {"--tp=0",
                                "--tp=-1",
                                "--tp=2x",
                                "--tp=1.5",
                                "--tp=",
                                "--tp=4294967297",
                                "--step-timeout=0",
                                "--step-timeout=nan",
                                "--step-timeout=1,5",
                                "--memory=24",
                                "--memory=-1G",
                                "--memory=0G",
                                "--memory=1X",
                                "--memory=G",
                                "--memory=0x1G",
                                "--memory=99999999T",
                                "--seed=-1",
                                "--seed=18446744073709551616",
                                "--dtype=fp64",
                                "--quiet=maybe",
                                "--hostfile="};
    for (size_t i = 0; i < COUNT_OF(BAD); i++) {
        assert_false(READ(BAD[i]));
        assert_int_equal(err.kind, ERROR_INPUT);
        assert_memory_equal(err.message, BAD[i], strcspn(BAD[i], "="));
    }
    char long_value[sizeof settings.coordinator + 1] = {0};
    memset(long_value, 'a', sizeof settings.coordinator);
    assert_refused(READ("--coordinator", long_value), err, "limit of 255 bytes");
}

static void test_sizes_survive_printing(void **state) {
    static const struct {
        char *typed;
        uint64_t bytes;
    } SIZES[] = {{"512M", 536870912},
                 {"1.5 GiB", 1610612736},
                 {"24gb", 25769803776},
                 {"2Ti", 2199023255552},
                 {"1001B", 1001}};
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        assert_ok(READ("--memory", SIZES[i].typed), err);
        assert_int_equal(settings.memory, SIZES[i].bytes);
        OptionScratch scratch;
        assert_ok(
            READ("--memory", (char *)option_format(settings_option(SETTING_MEMORY), &settings, &scratch)),
            err);
        assert_int_equal(settings.memory, SIZES[i].bytes);
    }
}

static void test_files_as_people_write_them(void **state) {
    assert_ok(
        READ_FILE("\xef\xbb\xbf# sizes\r\n\r\n  Max_Context : 64  # tokens\r\n; old\rLLM_DTYPE=\"BF16\"\n"
                  "--n\t=\t3\nhostfile = 'a #b' # c\ncoordinator=tcp://[::1]:7"),
        err);
    assert_true(settings.max_context == 64 && settings.dtype == DTYPE_BF16 && settings.ranks == 3);
    assert_string_equal(settings.hostfile, "a #b");
    assert_string_equal(settings.coordinator, "tcp://[::1]:7");
}

static void test_files_that_were_joined(void **state) {
    assert_ok(READ_FILE("\ufefftp = 2\r\n\ufeffpp = 3\r\n"), err);
    assert_true(settings.tp == 2 && settings.pp == 3);
}

static void test_bad_files(void **state) {
    assert_refused(READ_FILE("\r\ntheads = 2"), err, "line 2: unknown key \"theads\". Did you mean threads?");
    assert_refused(READ_FILE("tp = two"), err, "line 1: tp: \"two\" is not a whole number");
    assert_refused(READ_FILE("tp = 1\ntp = 2"), err, "line 2: tp is set on line 1 too");
    assert_refused(READ_FILE("[llm]"), err, "not of the form key = value");
    assert_refused(READ_FILE("tp = # none"), err, "tp has no value");
    assert_refused(READ_FILE("hostfile = \"a"), err, "quotes");
    assert_refused(READ_FILE("config = other"), err, "cannot name another");
    assert_refused(READ("--config", "/no/such/file"), err, "cannot open /no/such/file");
}

static void test_another_programs_setting_is_noted_but_not_read(void **state) {
    setenv("LLM_DTYPE", "int4", 1);
    assert_ok(READ_AS(&COORDINATOR, "--config", write_config("tp = 2\ninsecure = yes")), err);
    assert_true(settings.insecure && settings.tp == 0 && settings.dtype == DTYPE_AUTO);
    assert_true(settings.origins[SETTING_TP] == ORIGIN_FILE &&
                settings.origins[SETTING_DTYPE] == ORIGIN_VARIABLE);
    assert_true(settings_is_variable("LLM_DTYPE=x") && !settings_is_variable("LLM_API_BASE=x"));
}

static int forget_variables(void **state) {
    return clearenv();
}

static int make_config(void **state) {
    return close(mkstemp(config));
}

static int remove_config(void **state) {
    return unlink(config);
}

#define TEST(name) cmocka_unit_test_setup(name, forget_variables)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_defaults),
        TEST(test_a_flag_beats_a_variable_which_beats_the_file),
        TEST(test_flag_spellings),
        TEST(test_bad_flags),
        TEST(test_bad_values),
        TEST(test_sizes_survive_printing),
        TEST(test_files_as_people_write_them),
        TEST(test_files_that_were_joined),
        TEST(test_bad_files),
        TEST(test_another_programs_setting_is_noted_but_not_read),
    };
    return cmocka_run_group_tests(tests, make_config, remove_config);
}
