#include "cli/supervisor/supervisor.h"

#include "cli/interrupt.h"
#include "cli/supervisor/briefing.h"
#include "cli/supervisor/recovery.h"
#include "common/clock.h"
#include "common/log.h"
#include "proto/convert.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { TICK_MS = 100, BUSY_TICK_MS = 25, LOOK_MS = 500, BUSY_LOOK_MS = 50, ANSWER_MS = 2000 };

/* A command may be cut off from us for a while, and then asks what came of its order. */
enum { DOCKETS_KEPT = 16 };

typedef enum { STAGE_IDLE, STAGE_PROPOSED, STAGE_CHECKING, STAGE_CHANGING } Stage;

/* The record of an order. */
typedef struct {
    uint64_t id;
    const char *notice;
    bool is_over;
    Error outcome; /* with no kind, it says what is now served */
} Docket;

typedef struct {
    Cluster *cluster;
    Intent base;
    Portfolio portfolio;
    int last_version;
    bool draining, terminated;

    Reception reception;
    LlmClient *client;
    LlmStatus *status;
    uint64_t status_serial; /* of the briefing that had been obeyed before it was asked for; or 0 */
    double last_look;

    Stage stage;
    Proposal proposal;
    Errand *check;
    Change change;
    Recovery recovery;
    double began;
    Docket *docket; /* of the order in hand; NULL if the proposal is the recovery's */
    Docket dockets[DOCKETS_KEPT];
    size_t docket_count;

    ChangeActivity activity; /* these two last while an answer is sent */
    Wire__Failure failure;
} Supervisor;

/* ---- Watching ---- */

/* Through a client that waits less than the session's. A coordinator that is not at the desk yet is not
 * asked, since it would be waiting for us. */
static void look(Supervisor *supervisor) {
    Cluster *cluster = supervisor->cluster;
    const Reception *reception = &supervisor->reception;
    LlmOptions options = LLM_OPTIONS_INIT;
    options.connect_timeout_ms = options.silence_timeout_ms = ANSWER_MS;
    options.key_text = cluster_client_key(cluster);
    bool is_there = reception->has_coordinator && reception->sent > 0;
    if (is_there && !supervisor->client)
        supervisor->client = llm_connect(cluster_endpoint(cluster), &options, NULL);
    llm_status_free(supervisor->status);
    supervisor->status = is_there && supervisor->client ? llm_status(supervisor->client, NULL) : NULL;
    supervisor->status_serial = reception_is_obeyed(reception) ? reception->serial : 0;

    double seconds = cluster_observe(cluster, supervisor->status);
    for (int i = 0; i < supervisor->portfolio.count; i++)
        service_observe(supervisor->portfolio.services[i], supervisor->status, seconds);
    if (supervisor->change.next)
        deployment_observe(supervisor->change.next, supervisor->status, seconds);
    supervisor->last_look = clock_seconds();
}

static void keep_running(Supervisor *supervisor) {
    Member *coordinator = supervisor->cluster->coordinator;
    if (supervisor->draining)
        child_poll(&coordinator->child);
    else
        member_supervise(coordinator);
    for (int i = 0; i < supervisor->portfolio.count; i++) {
        const Service *service = supervisor->portfolio.services[i];
        if (!service->deployment ||
            (supervisor->stage == STAGE_CHANGING && service == supervisor->change.service))
            continue;
        EACH_MEMBER(member, service->deployment->lineup) {
            member_supervise(member);
        }
    }
}

/* Replicas take a moment to join a coordinator that is new, and meanwhile would look dead. */
static bool is_picture_whole(const Supervisor *supervisor) {
    for (int i = 0; supervisor->status && i < supervisor->portfolio.count; i++) {
        const Deployment *deployment = supervisor->portfolio.services[i]->deployment;
        if (!deployment)
            continue;
        EACH_MEMBER(member, deployment->lineup) {
            if (member_is_live(member) && member->health.seen && !member_find(member, supervisor->status))
                return false;
        }
    }
    return supervisor->status;
}

/* ---- From a proposal to its outcome ---- */

static void describe_service(const Supervisor *supervisor, const Service *service, Error *out) {
    const Deployment *deployment = service->deployment;
    double seconds = clock_seconds() - supervisor->began;
    if (!deployment) {
        error_set(out, ERROR_NONE, "done in %.1f s", seconds);
        return;
    }
    const Settings *worker = &deployment->lineup->plan.worker;
    const LlmReplica *replica = member_find(deployment->lineup->members[0], supervisor->status);
    char split[128] = "", shortfall[64] = "";
    if (replica)
        snprintf(split, sizeof split, " (tp %d, pp %d), %.32s, context %d", replica->tp, replica->pp,
                 replica->dtype, replica->max_context);
    int lost = deployment_count_lost(deployment);
    if (lost)
        snprintf(shortfall, sizeof shortfall, ", without %d lost host%s", lost, lost == 1 ? "" : "s");
    error_set(out, ERROR_NONE, "done in %.1f s: %.300s is served by %d replica%s of %d rank%s%s%s", seconds,
              service_title(service), worker->replicas, worker->replicas == 1 ? "" : "s", worker->ranks,
              worker->ranks == 1 ? "" : "s", split, shortfall);
}

/* A rescue that is refused is tried again and again, and says so once. */
static void log_outcome(const Supervisor *supervisor, const Service *service, const Error *outcome) {
    bool is_repeat =
        !supervisor->docket && supervisor->stage != STAGE_CHANGING && service->failed_rescues > 0;
    if (outcome->kind && !is_repeat)
        log_line("warning: %s has failed: %s", supervisor->proposal.title, outcome->message);
    else if (!outcome->kind && !(supervisor->docket && supervisor->base.settings.quiet))
        log_line("%s: %s", supervisor->proposal.title, outcome->message);
}

/* `failure` is NULL if the proposal was carried out. */
static void conclude(Supervisor *supervisor, const Error *failure) {
    Service *service = supervisor->proposal.service;
    Error outcome;
    if (failure)
        outcome = *failure;
    else
        describe_service(supervisor, service, &outcome);
    log_outcome(supervisor, service, &outcome);
    if (supervisor->docket) {
        supervisor->docket->is_over = true;
        supervisor->docket->outcome = outcome;
    } else {
        recovery_note_outcome(&supervisor->recovery, failure);
    }
    if (!failure && supervisor->proposal.has_new_hosts)
        service->presence = (Presence){0};
    if (!service->deployment)
        portfolio_remove(&supervisor->portfolio, service);
    deployment_free(supervisor->proposal.next);
    supervisor->proposal = (Proposal){0};
    supervisor->docket = NULL;
    supervisor->stage = STAGE_IDLE;
}

static void begin_change(Supervisor *supervisor, const Berth *berth) {
    Proposal *proposal = &supervisor->proposal;
    supervisor->change = (Change){.service = proposal->service, .next = proposal->next};
    proposal->next = NULL;
    change_begin(&supervisor->change, berth, supervisor->status);
    supervisor->stage = STAGE_CHANGING;
    supervisor->status_serial = 0;
    if (supervisor->docket) /* an order is a fresh hope */
        proposal->service->failed_rescues = 0;
    const char *notice = change_notice(&supervisor->change);
    if (supervisor->docket)
        supervisor->docket->notice = notice;
    if (!(supervisor->docket && supervisor->base.settings.quiet))
        log_line("%s: %s", proposal->title, notice);
}

static void start_check(Supervisor *supervisor) {
    Proposal *proposal = &supervisor->proposal;
    if (!proposal->next) {
        begin_change(supervisor, &(Berth){.has_room_for_both = true});
        return;
    }
    Error failure;
    supervisor->check = errand_plan(&supervisor->cluster->plan, &supervisor->portfolio, supervisor->status,
                                    proposal->service->deployment, proposal->next, &failure);
    if (supervisor->check)
        supervisor->stage = STAGE_CHECKING;
    else
        conclude(supervisor, &failure);
}

static void finish_check(Supervisor *supervisor) {
    Deployment *next = supervisor->proposal.next;
    Error failure;
    Berth berth;
    if (errand_check(supervisor->check, &failure))
        next->lineup = errand_take_lineup(supervisor->check, &berth, &failure);
    errand_free(supervisor->check);
    supervisor->check = NULL;
    if (!next->lineup) {
        conclude(supervisor, &failure);
        return;
    }
    /* The coordinator may have gained an address, and later shapes must find the same files. */
    const LaunchPlan *plan = &next->lineup->plan;
    supervisor->cluster->plan.coordinator = plan->coordinator;
    supervisor->cluster->plan.secrets = plan->secrets;
    intent_take_paths(&next->intent.settings, &plan->worker);
    begin_change(supervisor, &berth);
}

static void advance_change(Supervisor *supervisor) {
    bool is_briefed = supervisor->status_serial == supervisor->reception.serial;
    change_advance(&supervisor->change, (Sighting){supervisor->status, is_briefed});
    Error failure;
    if (course_is_over(supervisor->change.course))
        conclude(supervisor, change_finish(&supervisor->change, &failure) ? NULL : &failure);
}

static void advance(Supervisor *supervisor) {
    switch (supervisor->stage) {
    case STAGE_IDLE:
        if (supervisor->status &&
            recovery_advance(&supervisor->recovery, &supervisor->cluster->plan, &supervisor->portfolio,
                             supervisor->status, &supervisor->proposal)) {
            supervisor->began = clock_seconds();
            start_check(supervisor);
        }
        break;
    case STAGE_PROPOSED:
        if (recovery_yield(&supervisor->recovery) && is_picture_whole(supervisor))
            start_check(supervisor);
        break;
    case STAGE_CHECKING:
        if (errand_is_over(supervisor->check) &&
            (supervisor->docket ? is_picture_whole(supervisor) : !!supervisor->status))
            finish_check(supervisor);
        break;
    case STAGE_CHANGING: advance_change(supervisor); break;
    }
}

/* ---- Orders ---- */

static bool accept_order(Supervisor *supervisor, const Wire__Order *order, Error *err) {
    if (order->verb == WIRE__ORDER__VERB__ASK || order->verb == WIRE__ORDER__VERB__CALL_OFF)
        return error_runtime(err, "`serve` does not know this change, so it has been restarted. See "
                                  "`llm-cluster status`");
    if (order->verb != WIRE__ORDER__VERB__SCALE && order->verb != WIRE__ORDER__VERB__LOAD &&
        order->verb != WIRE__ORDER__VERB__UNLOAD)
        return error_input(err, "this `serve` does not know the command. Use an llm-cluster of its version");
    if (supervisor->draining)
        return error_runtime(err, "`serve` is draining, and takes no more changes");
    if (supervisor->stage != STAGE_IDLE)
        return error_runtime(err, "another change is under way: %s. Try again once it has ended",
                             supervisor->proposal.title);
    if (!proposal_read(order, &supervisor->portfolio, &supervisor->base, supervisor->last_version + 1,
                       &supervisor->proposal, err))
        return false;
    supervisor->last_version += order->verb == WIRE__ORDER__VERB__LOAD;
    supervisor->stage = STAGE_PROPOSED;
    supervisor->began = clock_seconds();
    return true;
}

/* An order that is sent again finds its docket, and is not carried out twice. */
static Docket *docket_of(Supervisor *supervisor, const Wire__Order *order) {
    for (size_t i = 0; i < MIN(supervisor->docket_count, DOCKETS_KEPT); i++)
        if (supervisor->dockets[i].id == order->id)
            return &supervisor->dockets[i];
    Docket *docket;
    do
        docket = &supervisor->dockets[supervisor->docket_count++ % DOCKETS_KEPT];
    while (docket == supervisor->docket);
    *docket = (Docket){.id = order->id};
    docket->is_over = !accept_order(supervisor, order, &docket->outcome);
    if (!docket->is_over)
        supervisor->docket = docket;
    return docket;
}

static void call_off(Supervisor *supervisor) {
    if (supervisor->stage == STAGE_CHANGING)
        change_call_off(&supervisor->change);
    else if (supervisor->stage == STAGE_CHECKING)
        errand_call_off(supervisor->check);
    else
        conclude(supervisor, &(Error){ERROR_RUNTIME, "it was called off"});
}

static void handle_order(void *context, const Wire__Order *order, Wire__Headway *out) {
    Supervisor *supervisor = context;
    Docket *docket = docket_of(supervisor, order);
    if (order->verb == WIRE__ORDER__VERB__CALL_OFF && !docket->is_over)
        call_off(supervisor);
    out->notice = (char *)docket->notice;
    if (!docket->is_over) {
        supervisor->activity = supervisor->stage == STAGE_CHANGING
                                   ? change_activity(&supervisor->change, supervisor->status)
                                   : (ChangeActivity){"checking the fit", 0};
        out->activity = supervisor->activity.text;
        out->share = supervisor->activity.share;
    } else if (docket->outcome.kind) {
        supervisor->failure = convert_error(&docket->outcome);
        out->failure = &supervisor->failure;
    } else {
        out->success = docket->outcome.message;
    }
}

/* ---- The loop ---- */

/* Returns whether to go on. A terminal that closes may send several SIGHUPs. */
static bool heed_signals(Supervisor *supervisor) {
    const Child *coordinator = &supervisor->cluster->coordinator->child;
    int number = interrupt_peek();
    if (number == SIGHUP || (number == SIGTERM && !supervisor->terminated)) {
        interrupt_take(number);
        supervisor->draining = true;
        supervisor->terminated |= number == SIGTERM;
        child_signal(coordinator, SIGTERM);
    } else if (number) {
        return false;
    }
    return !supervisor->draining || coordinator->keeper;
}

static void supervise(Supervisor *supervisor) {
    while (heed_signals(supervisor)) {
        bool is_busy = supervisor->stage != STAGE_IDLE;
        keep_running(supervisor);
        if (supervisor->cluster->coordinator->child.keeper &&
            clock_seconds() >= supervisor->last_look + (is_busy ? BUSY_LOOK_MS : LOOK_MS) / 1000.0)
            look(supervisor);
        advance(supervisor);
        briefing_give(&supervisor->reception, &supervisor->cluster->plan, &supervisor->portfolio,
                      supervisor->stage == STAGE_CHANGING ? &supervisor->change : NULL);
        reception_attend(&supervisor->reception, is_busy ? BUSY_TICK_MS : TICK_MS);
    }
}

static bool take_over(Supervisor *supervisor, const Settings *settings, const LlmStatus *status, Error *err) {
    Cluster *cluster = supervisor->cluster;
    supervisor->base.settings = *settings;
    supervisor->base.hosts = cluster->plan.hosts;
    Service *service = portfolio_add(&supervisor->portfolio, settings->served_model_name, err);
    Deployment *first = service ? calloc(1, sizeof *first) : NULL;
    if (!first)
        return error_no_memory(err);
    first->intent = supervisor->base;
    intent_take_paths(&first->intent.settings, &cluster->plan.worker);
    first->lineup = cluster->lineup;
    cluster->lineup = NULL;
    service->deployment = first;
    deployment_observe(first, status, 0);
    return true;
}

/* All replicas are asked to end before any is waited for. */
static void wind_up(Supervisor *supervisor) {
    Portfolio *portfolio = &supervisor->portfolio;
    reception_close(&supervisor->reception);
    for (int i = 0; i < portfolio->count; i++)
        if (portfolio->services[i]->deployment)
            lineup_stop(portfolio->services[i]->deployment->lineup);
    deployment_free(supervisor->change.next);
    errand_free(supervisor->check);
    errand_free(supervisor->recovery.call);
    deployment_free(supervisor->proposal.next);
    while (portfolio->count > 0)
        portfolio_remove(portfolio, portfolio->services[0]);
    llm_status_free(supervisor->status);
    llm_close(supervisor->client);
}

bool supervisor_run(Cluster *cluster, const Settings *settings, const LlmStatus *status, Error *err) {
    Supervisor *supervisor = calloc(1, sizeof *supervisor);
    if (!supervisor)
        return error_no_memory(err);
    supervisor->cluster = cluster;
    supervisor->last_version = 1; /* the first goes without, so that replicas started by hand match it */
    supervisor->last_look = clock_seconds();
    supervisor->reception = (Reception){.desk = cluster->desk, .handle = handle_order, .context = supervisor};
    bool ok = take_over(supervisor, settings, status, err);
    if (ok)
        supervise(supervisor);
    wind_up(supervisor);
    free(supervisor);
    return ok;
}
