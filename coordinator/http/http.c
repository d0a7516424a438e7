#include "coordinator/http/http.h"

#include "common/clock.h"
#include "common/log.h"
#include "coordinator/http/exchanges.h"
#include "coordinator/http/limits.h"
#include "coordinator/http/port.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define CONNECTION_BYTES (64 * KIB) /* the library's buffer for each, which also bounds the headers */
#define FLUSH_SECONDS 2
#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

/* The library asks to be run again at once for as long as a client stalls in a TLS handshake. After this
 * many turns in which it has not called us, it is made to wait. */
#define BARREN_TURNS 4
#define BARREN_WAIT_SECONDS 0.01

struct Http {
    Port port;
    struct MHD_Daemon *daemon;
    Exchanges exchanges;
    int barren_turns;
};

static bool start_daemon(Http *http, const Settings *settings, Error *err) {
    Port *port = &http->port;
    Exchanges *exchanges = &http->exchanges;
    bool is_tls = port->key.data != NULL;
    struct MHD_OptionItem tls[] = {
        {is_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, port->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, port->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_VERSIONS},
        {MHD_OPTION_END, 0, NULL}};
    /* No MHD_USE_ERROR_LOG: any client could fill the log, and with words of its own. */
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (is_tls ? MHD_USE_TLS : 0);
    connections_init(&exchanges->connections, port->max_connections + port->spare_connections, is_tls);
    // clang-format off
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, exchanges_take_request, exchanges,
        MHD_OPTION_LISTEN_SOCKET, port->descriptor,
        MHD_OPTION_NOTIFY_COMPLETED, exchanges_end_request, exchanges,
        MHD_OPTION_NOTIFY_CONNECTION, exchanges_count_connection, exchanges,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)exchanges->connections.most,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)HTTP_IDLE_SECONDS,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    // clang-format on
    port->descriptor = -1; /* the library's, even on failure */
    if (!http->daemon && is_tls)
        return error_input(
            err,
            "cannot use the certificate %s with the key %s; check that both are whole, and that "
            "the first certificate is that key's",
            settings->tls_cert, settings->tls_key);
    return http->daemon || error_runtime(err, "cannot start the HTTP server: %s", strerror(errno));
}

static bool watch(int poller, int descriptor) {
    return epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static bool start(Http *http, const Settings *settings, Router *router, Error *err) {
    Exchanges *exchanges = &http->exchanges;
    exchanges->site = (HttpSite){.router = router, .started = time(NULL)};
    exchanges->keys.shared = settings->api_key;
    if (settings->api_key_file[0] &&
        !(exchanges->keys.named = key_file_open(settings->api_key_file, settings->quiet, err)))
        return false;
    exchanges->max_connections = http->port.max_connections;
    exchanges->keep_alive_seconds = settings->stream_keep_alive;
    exchanges->lanes = lanes_create(err);
    if (!exchanges->lanes || !start_daemon(http, settings, err))
        return false;
    exchanges->poller = epoll_create1(EPOLL_CLOEXEC);
    int library = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (exchanges->poller < 0 || !watch(exchanges->poller, library) ||
        !watch(exchanges->poller, lanes_descriptor(exchanges->lanes)))
        return error_runtime(err, "cannot watch HTTP's sockets: %s", strerror(errno));
    if (!settings->quiet)
        log_line("serving %s", http->port.url);
    return true;
}

bool http_open(const Settings *settings, Router *router, Http **out, Error *err) {
    *out = NULL;
    Http *http = calloc(1, sizeof *http);
    if (!http)
        return error_no_memory(err);
    http->exchanges.poller = -1;
    exchanges_init(&http->exchanges);
    bool ok = port_open(&http->port, settings, err);
    bool is_on = ok && http->port.descriptor >= 0;
    ok = ok && (!is_on || start(http, settings, router, err));
    if (ok && is_on)
        *out = http;
    else
        http_close(http);
    return ok;
}

static void flush(Http *http) {
    double end = clock_seconds() + FLUSH_SECONDS;
    while (!http_is_idle(http) && clock_seconds() < end) {
        struct pollfd item = {.fd = http_descriptor(http), .events = POLLIN};
        poll(&item, 1, (int)wire_milliseconds_until(fmin(end, http_deadline(http))));
        http_advance(http);
    }
}

void http_close(Http *http) {
    if (!http)
        return;
    if (http->daemon) {
        flush(http);
        exchanges_abandon(&http->exchanges);
        MHD_stop_daemon(http->daemon);
    }
    key_file_close(http->exchanges.keys.named);
    lanes_free(http->exchanges.lanes);
    linger_close(&http->exchanges.linger);
    if (http->exchanges.poller >= 0)
        close(http->exchanges.poller);
    port_close(&http->port);
    free(http);
}

int http_descriptor(const Http *http) {
    return http ? http->exchanges.poller : -1;
}

double http_deadline(const Http *http) {
    if (!http)
        return INFINITY;
    const Exchanges *exchanges = &http->exchanges;
    if (!TAILQ_EMPTY(&exchanges->arrived) || !TAILQ_EMPTY(&exchanges->changed))
        return 0;
    double wait = INFINITY;
    MHD_UNSIGNED_LONG_LONG milliseconds;
    if (MHD_get_timeout(http->daemon, &milliseconds) == MHD_YES)
        wait = fmax((double)milliseconds / 1000, http->barren_turns < BARREN_TURNS ? 0 : BARREN_WAIT_SECONDS);
    if (exchanges->linger.count > 0)
        wait = fmin(wait, LINGER_TICK_SECONDS);
    if (!TAILQ_EMPTY(&exchanges->all))
        wait = fmin(wait, exchanges->next_sweep - clock_seconds());
    return wait > 0 ? clock_seconds() + wait : 0;
}

void http_advance(Http *http) {
    if (!http)
        return;
    history_advance(&http->exchanges.site.history, http->exchanges.site.router);
    exchanges_advance(&http->exchanges);
    http->exchanges.was_called = false;
    MHD_run(http->daemon);
    http->barren_turns = http->exchanges.was_called ? 0 : MIN(http->barren_turns + 1, BARREN_TURNS);
}

bool http_is_idle(const Http *http) {
    return !http || !exchanges_owe_replies(&http->exchanges);
}
