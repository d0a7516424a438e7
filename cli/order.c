#include "cli/order.h"

#include "checkpoint/paths.h"
#include "cli/interrupt.h"
#include "cli/launch/hosts.h"
#include "cli/progress.h"
#include "common/clock.h"
#include "common/log.h"
#include "proto/connection.h"
#include "proto/convert.h"
#include "proto/desk.h"

#include <errno.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

enum { ASK_MS = 100, CONNECT_SECONDS = 5, SILENCE_SECONDS = 60 };

/* The way to `serve`: its desk, or else its coordinator. */
typedef struct {
    Endpoint endpoint;
    Credentials keys;
    int line; /* -1 without a desk */
    Connection connection;
    bool has_spoken; /* the other side has */
} Way;

/* ---- The way ---- */

/* A coordinator that listens on every address has its desk under that name. */
static int find_desk(Endpoint endpoint) {
    bool is_loopback;
    Error ignored;
    if (!endpoint_resolve(&endpoint, &is_loopback, &ignored))
        return -1;
    DeskName name = desk_name(&endpoint);
    int line = desk_visit(&name);
    if (line >= 0 || endpoint.kind == ENDPOINT_IPC || !(is_loopback || hosts_name_leads_here(endpoint.place)))
        return line;
    static const char *const EVERYWHERE[] = {"0.0.0.0", "::"};
    for (size_t i = 0; line < 0 && i < COUNT_OF(EVERYWHERE); i++) {
        snprintf(endpoint.place, sizeof endpoint.place, "%s", EVERYWHERE[i]);
        name = desk_name(&endpoint);
        line = desk_visit(&name);
    }
    return line;
}

static bool check_owner(const Way *way, Error *err) {
    uid_t owner = desk_peer(way->line);
    if (owner == geteuid())
        return true;
    const struct passwd *user = getpwuid(owner);
    char number[16];
    snprintf(number, sizeof number, "%u", owner);
    return error_input(
        err,
        "the cluster at %s belongs to the user %s. Run this as that user, or give --key-file an "
        "admin key from `llm-cluster keygen`",
        way->endpoint.url, user ? user->pw_name : number);
}

static bool open_way(Way *way, const Settings *settings, Error *err) {
    if (!endpoint_parse(settings->coordinator, &way->endpoint, err) ||
        !keys_load_credentials(settings->key_file, NULL, &way->keys, err))
        return false;
    way->line = way->keys.present ? -1 : find_desk(way->endpoint);
    return way->line >= 0 ? check_owner(way, err)
                          : connection_open(&way->connection, &way->endpoint, &way->keys, err);
}

/* A coordinator that has spoken and gone is being replaced by `serve`, which goes on with the change. */
static bool receive_from_coordinator(Way *way, Wire__Message **out, Error *err) {
    zmq_pollitem_t items[CONNECTION_POLL_ITEMS];
    connection_poll_items(&way->connection, items);
    zmq_poll(items, CONNECTION_POLL_ITEMS, ASK_MS);
    bool has_ended = connection_has_ended(&way->connection);
    zmq_msg_t frame;
    if (wire_receive_frame(way->connection.socket, &frame)) {
        *out = wire_decode(&frame, err);
        zmq_msg_close(&frame);
        return *out || error_context(err, "the program at %s", way->endpoint.url);
    }
    if (!has_ended)
        return true;
    if (!way->has_spoken) {
        *err = connection_explain(&way->connection, &way->endpoint, &way->keys);
        return false;
    }
    connection_close(&way->connection, 0);
    return connection_open(&way->connection, &way->endpoint, &way->keys, err);
}

/* Waits a moment, and may leave `*out` NULL. */
static bool receive(Way *way, Wire__Message **out, Error *err) {
    *out = NULL;
    if (way->line < 0)
        return receive_from_coordinator(way, out, err);
    poll(&(struct pollfd){.fd = way->line, .events = POLLIN}, 1, ASK_MS);
    bool is_over;
    *out = desk_receive(way->line, &is_over);
    return !is_over || error_runtime(err, "`serve` has ended, and its replicas with it");
}

/* Only a message that is too long fails here. Any other trouble shows in the answer, or in its absence. */
static bool send_order(const Way *way, Wire__Order *order, Error *err) {
    const Wire__Message *message = WIRE_MESSAGE(ORDER, order, order);
    bool ok =
        way->line >= 0 ? desk_send(way->line, message, err) : wire_send(way->connection.socket, message, err);
    return ok || err->kind != ERROR_INPUT;
}

/* ---- Following the order ---- */

typedef struct {
    bool is_quiet, is_known, has_notice, is_over;
} Following;

static bool take_headway(Following *following, const Wire__Headway *headway, Error *err) {
    following->is_known = true;
    bool is_news = headway->notice && !following->has_notice;
    following->has_notice |= is_news;
    following->is_over = headway->success || headway->failure;
    if (is_news || following->is_over)
        progress_clear();
    if (is_news && !following->is_quiet)
        log_line("%s", headway->notice);
    if (headway->failure) {
        *err = convert_failure(headway->failure);
        return following->has_notice ? error_context(err, "the change was undone") : false;
    }
    if (headway->success && !following->is_quiet)
        log_line("%s", headway->success);
    if (!following->is_over && headway->activity)
        progress_show(headway->activity, headway->share);
    return true;
}

static bool take_message(Following *following, const Wire__Message *message, Error *err) {
    if (message->body_case == WIRE__MESSAGE__BODY_HEADWAY)
        return take_headway(following, message->headway, err);
    if (message->body_case != WIRE__MESSAGE__BODY_REFUSAL)
        return true;
    *err = convert_failure(message->refusal);
    return false;
}

static bool check_patience(const Way *way, double seconds, Error *err) {
    if (!way->has_spoken && way->line < 0)
        return seconds < CONNECT_SECONDS ||
               error_runtime(err,
                             "no coordinator answers at %s. Start `llm-cluster serve`, or give --coordinator",
                             way->endpoint.url);
    return seconds < SILENCE_SECONDS ||
           error_runtime(
               err, "`serve` has said nothing for %d s. It may yet make the change; see `llm-cluster status`",
               SILENCE_SECONDS);
}

/* The order is repeated until it is known, and then only asked after. A `serve` that is still starting hears
 * of it when it is ready. */
static bool follow(Way *way, Wire__Order *order, bool is_quiet, Error *err) {
    Following following = {.is_quiet = is_quiet};
    Wire__Order question = WIRE__ORDER__INIT;
    question.id = order->id;
    question.verb = WIRE__ORDER__VERB__ASK;
    Patience silence = {.last = clock_seconds()};
    for (double next_ask = 0; !following.is_over;) {
        if (following.is_known && question.verb == WIRE__ORDER__VERB__ASK && interrupt_take(SIGINT)) {
            question.verb = WIRE__ORDER__VERB__CALL_OFF;
            progress_clear();
            log_line("calling it off, unless the new replicas have taken over");
        }
        if (!interrupt_check(err) || !check_patience(way, patience_spent(&silence, clock_seconds()), err))
            return false;
        if (clock_seconds() >= next_ask) {
            if (!send_order(way, following.is_known ? &question : order, err))
                return false;
            next_ask = clock_seconds() + (way->line >= 0 ? SILENCE_SECONDS : 1);
        }
        Wire__Message *message;
        bool ok = receive(way, &message, err) && (!message || take_message(&following, message, err));
        if (message) {
            way->has_spoken = true;
            silence.seconds = 0;
            next_ask = clock_seconds() + ASK_MS / 1000.0;
        }
        wire_free(message);
        if (!ok)
            return false;
    }
    return true;
}

/* ---- Writing the order ---- */

/* `serve` has another working folder. A name that is nothing here is left for it to find. */
static bool make_absolute(char path[PATH_MAX], Error *err) {
    char folder[PATH_MAX];
    Path whole;
    if (!*path || *path == '/' || (!file_exists(path) && *path != '.'))
        return true;
    if (!getcwd(folder, sizeof folder))
        return error_runtime(err, "cannot tell the working folder: %s", strerror(errno));
    if (!path_join(&whole, folder, path, err))
        return false;
    memcpy(path, whole.text, PATH_MAX);
    return true;
}

/* On the host of `serve`, a model that is not found from here must not be looked for from there. */
static bool find_paths(Settings *settings, bool is_here, Error *err) {
    ModelPaths paths;
    return (!is_here || !*settings->model ||
            model_paths_find(settings->model, settings->adapter, &paths, err)) &&
           make_absolute(settings->model, err) && make_absolute(settings->draft_model, err) &&
           (strcasecmp(settings->adapter, ADAPTER_OFF) == 0 || make_absolute(settings->adapter, err));
}

static bool send_settings(Way *way, Wire__Order *order, const Settings *settings, SettingSet which,
                          Error *err) {
    Wire__Order__Setting entries[SETTING_COUNT], *list[SETTING_COUNT];
    OptionScratch scratches[SETTING_COUNT];
    Wire__Order whole = *order;
    whole.settings = list;
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        if (!(which & SETTING_BIT(id)) || settings->origins[id] == ORIGIN_DEFAULT)
            continue;
        Wire__Order__Setting *entry = list[whole.n_settings++] = &entries[id];
        wire__order__setting__init(entry);
        entry->name = (char *)settings_option(id)->name;
        entry->value = (char *)option_format(settings_option(id), settings, &scratches[id]);
    }
    return follow(way, &whole, settings->quiet, err);
}

/* The hostfile travels as text, which would end at a NUL. */
static bool read_hostfile(const char *path, Bytes *out, Error *err) {
    return !*path || (file_read_text(path, MIB, out, err) &&
                      (strlen(out->data) == out->size || error_input(err, "%s is not a text file", path)));
}

bool order_give(Wire__Order__Verb verb, const Settings *settings, SettingSet which, Error *err) {
    Wire__Order order = WIRE__ORDER__INIT;
    order.verb = verb;
    if (getrandom(&order.id, sizeof order.id, 0) != (ssize_t)sizeof order.id)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    Settings given = *settings;
    Way way = {.line = -1};
    Bytes hostfile = {0};
    bool ok = read_hostfile(given.hostfile, &hostfile, err) && open_way(&way, settings, err) &&
              find_paths(&given, way.line >= 0, err);
    if (ok) {
        if (hostfile.data)
            order.hostfile = hostfile.data;
        interrupt_catch();
        ok = send_settings(&way, &order, &given, which, err);
    }
    progress_clear();
    free(hostfile.data);
    connection_close(&way.connection, 0);
    if (way.line >= 0)
        close(way.line);
    return ok;
}
