#include "cli/supervisor/briefing.h"

/* Its texts are borrowed. */
typedef struct {
    Wire__Directive directive;
    Wire__Directive__Serving models[MAX_SERVICES], *model_list[MAX_SERVICES];
    Wire__Directive__Retirement retiring[2 * MAX_REPLICAS], *retiring_list[2 * MAX_REPLICAS];
} Draft;

static void add_model(Draft *draft, const Service *service, const Deployment *deployment, bool waits) {
    if (!deployment)
        return;
    size_t at = draft->directive.n_models++;
    Wire__Directive__Serving *model = draft->model_list[at] = &draft->models[at];
    wire__directive__serving__init(model);
    model->name = (char *)service->name;
    model->version = (char *)deployment->intent.settings.model_version;
    model->waits = waits;
}

/* Those that have been stopped stay listed, so that their going counts as no death. */
static void add_retiring(Draft *draft, const Change *change, const Deployment *deployment) {
    if (!deployment)
        return;
    EACH_MEMBER(member, deployment->lineup) {
        if (change_duty(change, member) != DUTY_RETIRE)
            continue;
        size_t at = draft->directive.n_retiring++;
        Wire__Directive__Retirement *retirement = draft->retiring_list[at] = &draft->retiring[at];
        wire__directive__retirement__init(retirement);
        retirement->replica = member->tag;
        retirement->moves = change_moves_requests(change);
    }
}

/* A rescue that has failed once may fail for ever. Another model's change puts off a rescue, so a model that
 * could need one waits until that has ended. */
static bool is_worth_waiting(const Service *service, const Change *change) {
    if (!change || service->failed_rescues > 0)
        return false;
    if (change->service == service)
        return course_holds_requests(change->course);
    return !hosts_are_local(&service->deployment->lineup->plan.hosts);
}

void briefing_give(Reception *reception, const LaunchPlan *running, const Portfolio *portfolio,
                   const Change *change) {
    Draft draft = {.directive = WIRE__DIRECTIVE__INIT};
    draft.directive.models = draft.model_list;
    draft.directive.retiring = draft.retiring_list;
    for (int i = 0; i < portfolio->count; i++) {
        const Service *service = portfolio->services[i];
        bool is_changing = change && change->service == service;
        add_model(&draft, service, is_changing ? change_favourite(change) : service->deployment,
                  is_worth_waiting(service, change));
    }
    if (change) {
        add_retiring(&draft, change, change->service->deployment);
        add_retiring(&draft, change, change->next);
    }
    Wire__Briefing briefing = WIRE__BRIEFING__INIT;
    briefing.directive = &draft.directive;
    briefing.replica_address = (char *)running->coordinator.replica_address;
    briefing.keys = (char *)running->secrets.coordinator;
    reception_brief(reception, &briefing);
}
