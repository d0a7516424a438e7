#include "cli/supervisor/proposal.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Settings values;
    SettingSet which;
} Given;

static bool read_setting(const Wire__Order__Setting *setting, SettingSet allowed, Given *out, Error *err) {
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        const Option *option = settings_option(id);
        if (allowed & SETTING_BIT(id) && strcmp(option->name, setting->name) == 0) {
            out->which |= SETTING_BIT(id);
            return option_parse(option, setting->value, &out->values, err) ||
                   error_context(err, "--%s", option->name);
        }
    }
    return error_input(err, "this `serve` takes no --%.80s here. Use an llm-cluster of its version",
                       setting->name);
}

static bool read_settings(const Wire__Order *order, Given *out, Error *err) {
    SettingSet allowed = order->verb == WIRE__ORDER__VERB__LOAD    ? SETTINGS_OF_LOAD
                         : order->verb == WIRE__ORDER__VERB__SCALE ? SETTINGS_OF_SCALE
                                                                   : SETTING_BIT(SETTING_SERVED_MODEL_NAME);
    for (size_t i = 0; i < order->n_settings; i++)
        if (!read_setting(order->settings[i], allowed, out, err))
            return false;
    return order->verb != WIRE__ORDER__VERB__LOAD || out->values.model[0] ||
           error_input(err, "no model is given");
}

static bool read_hosts(const char *text, Deployment *next, Error *err) {
    Bytes copy = {strdup(text), strlen(text)};
    memset(&next->intent.hosts, 0, sizeof next->intent.hosts);
    memset(next->lost, 0, sizeof next->lost);
    bool ok = copy.data ? hosts_parse(copy, next->intent.settings.hostfile, &next->intent.hosts, err)
                        : error_no_memory(err);
    free(copy.data);
    return ok;
}

static Deployment *start_from(const Service *service, const Intent *base, Error *err) {
    if (service->deployment)
        return deployment_copy(service->deployment, err);
    Deployment *next = calloc(1, sizeof *next);
    if (!next) {
        error_no_memory(err);
        return NULL;
    }
    next->intent = *base;
    intent_forget_model(&next->intent.settings);
    return next;
}

static bool propose(const Wire__Order *order, const Given *given, const Intent *base, int version,
                    Proposal *out, Error *err) {
    Deployment *next = out->next = start_from(out->service, base, err);
    if (!next)
        return false;
    Settings *settings = &next->intent.settings;
    intent_amend(settings, &given->values, given->which);
    memcpy(settings->served_model_name, out->service->name, sizeof settings->served_model_name);
    if (order->verb == WIRE__ORDER__VERB__LOAD) {
        snprintf(settings->model_version, sizeof settings->model_version, "%d", version);
        next->context = 0;
    }
    out->has_new_hosts = given->which & SETTING_BIT(SETTING_HOSTFILE);
    return !out->has_new_hosts || read_hosts(order->hostfile, next, err);
}

bool proposal_read(const Wire__Order *order, Portfolio *portfolio, const Intent *base, int version,
                   Proposal *out, Error *err) {
    *out = (Proposal){0};
    Given given = {0};
    if (!read_settings(order, &given, err))
        return false;
    const char *name = given.values.served_model_name;
    bool is_load = order->verb == WIRE__ORDER__VERB__LOAD,
         is_unload = order->verb == WIRE__ORDER__VERB__UNLOAD;
    out->service = portfolio_find(portfolio, name, err);
    if (!out->service && is_load)
        out->service = portfolio_add(portfolio, name, err);
    if (!out->service)
        return false;
    const char *title = service_title(out->service);
    const char *doing = is_unload                  ? "unloading"
                        : !is_load                 ? "scaling"
                        : out->service->deployment ? "replacing"
                                                   : "adding";
    snprintf(out->title, sizeof out->title, "%s %.256s", doing, *title ? title : given.values.model);
    if (is_unload || propose(order, &given, base, version, out, err))
        return true;
    deployment_free(out->next);
    if (!out->service->deployment)
        portfolio_remove(portfolio, out->service);
    *out = (Proposal){0};
    return false;
}
