#include "checkpoint/paths.h"
#include "cli/commands.h"
#include "cli/doctor/gpu_check.h"
#include "cli/doctor/verdicts.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "common/settings/model_folder.h"

#include <stdlib.h>
#include <string.h>

#define OF_HOSTS (SETTING_BIT(SETTING_HOSTFILE) | SETTING_BIT(SETTING_INTERFACE))

typedef struct {
    float timeout;
    bool timeout_given, json, gpu_check;
    OptionList parts;
    const char *output;
} DoctorOptions;

static const Option OPTIONS[] = {
    {.name = "timeout",
     OPTION_FIELD(DoctorOptions, timeout),
     .kind = OPTION_FLOAT,
     .given_offset = offsetof(DoctorOptions, timeout_given),
     .max = 3600,
     .initial = "12",
     .placeholder = "SECONDS",
     .help = "how long to wait for a host, and then for the links"},
    OPTION_JSON(DoctorOptions),
    {.name = "gpu-check",
     OPTION_FIELD(DoctorOptions, gpu_check),
     .kind = OPTION_SWITCH,
     .help = "instead, check and time this host's GPUs, in parts of at most 8 minutes"},
    {.name = "part",
     OPTION_FIELD(DoctorOptions, parts),
     .kind = OPTION_LIST,
     .placeholder = "NAME",
     .help = "of the GPU check: ops, speed, nccl, torch or serve; may be repeated (default: all)"},
    {.name = "output",
     OPTION_FIELD(DoctorOptions, output),
     .kind = OPTION_BORROWED,
     .placeholder = "FILE",
     .help = "the JSON file that the GPU check adds its results to (default: gpu-check.json)"},
};

typedef struct {
    Survey survey;
    ModelPaths model;
    Probe hosts[MAX_HOSTS], links;
    Hosts sound;
} Visit;

static bool find_model(const Settings *settings, Visit *visit, Error *err) {
    Survey *survey = &visit->survey;
    Error ignored; /* the hosts will each say what is wrong with it */
    survey->model = settings->model;
    if (!model_folder_find(settings->model, &visit->model.base, &ignored))
        return true;
    if (!model_paths_find(settings->model, settings->adapter, &visit->model, err))
        return false;
    survey->model = visit->model.base.text;
    survey->adapter = visit->model.adapter.text[0] ? visit->model.adapter.text : NULL;
    return true;
}

static bool prepare(const Settings *settings, Visit *visit, Error *err) {
    Survey *survey = &visit->survey;
    if (settings->model[0] && !find_model(settings, visit, err))
        return false;
    survey->interface = settings->interface[0] ? settings->interface : NULL;
    if (!settings->hostfile[0])
        hosts_use_local(&survey->hosts);
    return (!settings->hostfile[0] || hosts_read(settings->hostfile, &survey->hosts, err)) &&
           programs_find(&survey->programs, err) &&
           network_choose(settings, &survey->hosts, survey->programs.mpirun.text, &survey->network, err);
}

static bool examine(Visit *visit, json_t **checks, Error *err) {
    const Survey *survey = &visit->survey;
    if (!probes_ask_hosts(survey, visit->hosts, err))
        return false;
    verdicts_on_hosts(survey, visit->hosts, checks, &visit->sound);
    if (visit->sound.count > 1 && !probes_time_links(survey, &visit->sound, &visit->links, err))
        return false;
    verdicts_on_links(&visit->sound, &visit->links, verdicts_all_have_infiniband(survey, visit->hosts),
                      checks);
    verdicts_on_feeding(survey, visit->hosts, &visit->sound, &visit->links, checks);
    return *checks || error_no_memory(err);
}

static const char *field(const json_t *checks, size_t index, const char *key) {
    return json_string_value(json_member(json_array_get(checks, index), key));
}

static bool report(json_t *checks, bool as_json, Error *err) {
    int failed = 0, width = 0;
    for (size_t i = 0; i < json_array_size(checks); i++) {
        failed += strcmp(field(checks, i, "result"), "failed") == 0;
        width = MAX(width, (int)strlen(field(checks, i, "host")));
    }
    for (size_t i = 0; !as_json && i < json_array_size(checks); i++)
        printf("%-*s  %-13s  %-7s  %s\n", width, field(checks, i, "host"), field(checks, i, "check"),
               field(checks, i, "result"), field(checks, i, "detail"));
    return (as_json ? output_json(json_pack("{s:b, s:O}", "ok", !failed, "checks", checks), err)
                    : output_flush(err)) &&
           (!failed || error_runtime(err, "%d check%s failed", failed, failed == 1 ? "" : "s"));
}

static bool check_gpus(const Settings *settings, const DoctorOptions *options, Error *err) {
    if (settings->model[0] || settings->hostfile[0] || settings->interface[0])
        return error_input(err,
                           "--gpu-check checks this host alone, with models of its own. Leave out the model, "
                           "--hostfile and --interface, and run it on each host");
    if (options->json || options->timeout_given)
        return error_input(err, "--gpu-check takes neither --json nor --timeout. Its JSON goes to --output");
    return gpu_check_become(&options->parts, options->output, err);
}

static bool doctor(const Settings *settings, const void *values, Error *err) {
    const DoctorOptions *options = values;
    if (options->gpu_check)
        return check_gpus(settings, options, err);
    if (options->parts.count || options->output)
        return error_input(err, "--part and --output are for the GPU check. Add --gpu-check");
    Visit *visit = calloc(1, sizeof *visit);
    if (!visit)
        return error_no_memory(err);
    interrupt_catch();
    visit->survey.timeout = options->timeout;
    json_t *checks = json_array();
    bool ok =
        prepare(settings, visit, err) && examine(visit, &checks, err) && report(checks, options->json, err);
    for (int i = 0; i < visit->survey.hosts.count; i++)
        json_decref(visit->hosts[i].findings);
    json_decref(visit->links.findings);
    json_decref(checks);
    free(visit);
    return ok;
}

const Command DOCTOR_COMMAND = {
    .name = "doctor",
    .brief = "check the hosts and the links between them",
    .usage =
        {.name = "llm-cluster doctor",
         .summary =
             "Checks that each host can be reached, and its versions, GPUs, memory and copy of the model.\n"
             "Then it times the links from the first host. It says what to change.",
         .example = "llm-cluster doctor /models/bloom --hostfile hostfile",
         .settings = SETTINGS_OF_MODEL | OF_HOSTS,
         .without_model = OF_HOSTS,
         .options = OPTIONS,
         .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(DoctorOptions),
    .run = doctor,
};
