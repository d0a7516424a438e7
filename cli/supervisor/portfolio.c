#include "cli/supervisor/portfolio.h"

#include <stdlib.h>
#include <string.h>

Deployment *deployment_copy(const Deployment *deployment, Error *err) {
    Deployment *copy = malloc(sizeof *copy);
    if (!copy) {
        error_no_memory(err);
        return NULL;
    }
    *copy = *deployment;
    copy->lineup = NULL;
    return copy;
}

void deployment_free(Deployment *deployment) {
    if (deployment)
        lineup_free(deployment->lineup);
    free(deployment);
}

int deployment_count_lost(const Deployment *deployment) {
    int count = 0;
    for (int host = 0; host < deployment->intent.hosts.count; host++)
        count += deployment->lost[host];
    return count;
}

const LlmReplica *deployment_find_ready(const Member *member, const LlmStatus *status) {
    const LlmReplica *replica = member_is_live(member) ? member_find(member, status) : NULL;
    return replica && replica->state == LLM_REPLICA_READY ? replica : NULL;
}

void deployment_observe(Deployment *deployment, const LlmStatus *status, double seconds) {
    bool is_known = deployment->context > 0;
    EACH_MEMBER(member, deployment->lineup) {
        member_observe(member, status, seconds);
        const LlmReplica *replica = is_known ? NULL : deployment_find_ready(member, status);
        if (!replica)
            continue;
        deployment->context = MAX(deployment->context, replica->max_context);
        deployment->device = words_start_with(replica->device, "cpu") ? DEVICE_CPU : DEVICE_CUDA;
    }
}

void service_observe(Service *service, const LlmStatus *status, double seconds) {
    if (!service->deployment)
        return;
    deployment_observe(service->deployment, status, seconds);
    EACH_MEMBER(member, service->deployment->lineup) {
        if (deployment_find_ready(member, status))
            service->failed_rescues = 0;
    }
}

const char *service_title(const Service *service) {
    if (*service->name || !service->deployment)
        return service->name;
    const Settings *worker = &service->deployment->lineup->plan.worker;
    return *worker->adapter == '/' ? worker->adapter : worker->model;
}

Service *portfolio_add(Portfolio *portfolio, const char *name, Error *err) {
    if (portfolio->count == MAX_SERVICES) {
        error_input(err, "%d models are served, which is the limit. Unload one", MAX_SERVICES);
        return NULL;
    }
    Service *service = calloc(1, sizeof *service);
    if (!service) {
        error_no_memory(err);
        return NULL;
    }
    snprintf(service->name, sizeof service->name, "%s", name);
    return portfolio->services[portfolio->count++] = service;
}

void portfolio_remove(Portfolio *portfolio, Service *service) {
    int kept = 0;
    for (int i = 0; i < portfolio->count; i++)
        if (portfolio->services[i] != service)
            portfolio->services[kept++] = portfolio->services[i];
    portfolio->count = kept;
    deployment_free(service->deployment);
    free(service);
}

Service *portfolio_find(const Portfolio *portfolio, const char *name, Error *err) {
    char known[600] = "";
    for (int i = 0; i < portfolio->count; i++) {
        const char *title = service_title(portfolio->services[i]);
        if (!*name || strcmp(name, title) == 0)
            return portfolio->services[i];
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%.256s", used ? ", " : "", title);
    }
    if (portfolio->count == 0)
        error_input(err, "no model is served. `llm-cluster load` adds one");
    else
        error_input(err, "no model is called \"%.256s\". Name one of these: %s", name, known);
    return NULL;
}
