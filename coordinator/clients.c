#include "coordinator/clients.h"

#include "common/clock.h"
#include "coordinator/access_log.h"
#include "proto/convert.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct Client {
    Peer peer;
    Listener *listener;
    char key_name[KEY_NAME_BYTES];
    IdMap tickets;
    SendResult health; /* after one failed send, the stream has a hole and nothing more is sent */
    LIST_ENTRY(Client) link;
} Client;

/* Ties a client's id for a request to its job, or else to its post. */
typedef struct {
    uint64_t id;
    Client *client;
    Job *job;
    AccessTally tally;
    Post *post;
} Ticket;

void clients_init(Clients *clients, Listener *listener, Router *router) {
    *clients = (Clients){.listener = listener, .router = router};
    posts_init(&clients->posts, router);
}

static void send_message(Client *client, const Wire__Message *message) {
    if (client->health == SEND_OK)
        client->health = listener_send(client->listener, client->peer, message);
}

static Outcome find_outcome(const Job *job, const Wire__Event *last) {
    if (last->kind_case == WIRE__EVENT__KIND_DONE)
        return last->done->finish == WIRE__FINISH__CANCELLED ? OUTCOME_CANCELLED : OUTCOME_DONE;
    bool reached_replica = job && job->first_context != 0;
    return reached_replica ? OUTCOME_FAILED : OUTCOME_REFUSED;
}

static void log_access(const Ticket *ticket, const Wire__Event *last) {
    char id[48];
    snprintf(id, sizeof id, "%" PRIx64 "-%" PRIu64, ticket->client->peer, ticket->id);
    AccessEntry entry = {.id = id,
                         .key_name = ticket->client->key_name,
                         .outcome = find_outcome(ticket->job, last),
                         .tally = &ticket->tally};
    if (ticket->post)
        posts_describe(ticket->post, &entry);
    access_log_add(&entry);
}

static void deliver(void *context, Wire__Event *event) {
    Ticket *ticket = context;
    event->id = ticket->id;
    send_message(ticket->client, WIRE_MESSAGE(EVENT, event, event));
    access_tally_add(&ticket->tally, ticket->job, event, true);
    if (convert_event_is_last(event)) {
        log_access(ticket, event);
        id_map_remove(&ticket->client->tickets, ticket->id);
        free(ticket);
    }
}

static Client *find_or_add(Clients *clients, Peer peer, Error *err) {
    Client *client = id_map_find(&clients->by_peer, peer);
    if (client)
        return client;
    client = malloc(sizeof *client);
    if (!client) {
        error_no_memory(err);
        return NULL;
    }
    *client = (Client){.peer = peer, .listener = clients->listener};
    if (!id_map_add(&clients->by_peer, client, err)) {
        free(client);
        return NULL;
    }
    LIST_INSERT_HEAD(&clients->list, client, link);
    return client;
}

static Ticket *add_ticket(Client *client, uint64_t id, Error *err) {
    if (id_map_find(&client->tickets, id)) {
        error_set(err, ERROR_INPUT, "sent a request with the id of one in flight");
        return NULL;
    }
    Ticket *ticket = malloc(sizeof *ticket);
    if (!ticket) {
        error_no_memory(err);
        return NULL;
    }
    *ticket = (Ticket){.id = id, .client = client, .tally.arrived = clock_seconds()};
    if (id_map_add(&client->tickets, ticket, err))
        return ticket;
    free(ticket);
    return NULL;
}

bool clients_submit(Clients *clients, Peer peer, const char *key_name, const Wire__Submit *submit,
                    Error *err) {
    Client *client = find_or_add(clients, peer, err);
    Ticket *ticket = client ? add_ticket(client, submit->id, err) : NULL;
    if (!ticket)
        return false;
    snprintf(client->key_name, sizeof client->key_name, "%s", key_name);
    Error refusal;
    JobSink sink = {deliver, ticket, peer};
    if (submit->post)
        ticket->post = posts_start(&clients->posts, submit->post, sink, &refusal);
    else
        ticket->job = router_submit(clients->router, submit, NULL, sink, &refusal);
    if (!ticket->job && !ticket->post)
        job_deliver_failure(&sink, &refusal);
    return true;
}

static void cancel(Clients *clients, const Ticket *ticket) {
    if (ticket->post)
        posts_cancel(ticket->post);
    else
        router_cancel(clients->router, ticket->job);
}

void clients_cancel(Clients *clients, Peer peer, uint64_t id) {
    const Client *client = id_map_find(&clients->by_peer, peer);
    const Ticket *ticket = client ? id_map_find(&client->tickets, id) : NULL;
    if (ticket)
        cancel(clients, ticket);
}

static void cancel_all(Clients *clients, Client *client) {
    for (const Ticket *ticket; (ticket = id_map_any(&client->tickets));)
        cancel(clients, ticket);
}

static void drop(Clients *clients, Client *client) {
    client->health = SEND_GONE;
    cancel_all(clients, client);
    id_map_remove(&clients->by_peer, client->peer);
    LIST_REMOVE(client, link);
    free(client);
}

void clients_drop(Clients *clients, Peer peer) {
    Client *client = id_map_find(&clients->by_peer, peer);
    if (client)
        drop(clients, client);
}

void clients_close(Clients *clients) {
    for (Client *client; (client = id_map_any(&clients->by_peer));)
        drop(clients, client);
    posts_close(&clients->posts);
}

/* False once the client need not be remembered. */
static bool beat(Clients *clients, Client *client) {
    static const Error OVERRUN = {
        ERROR_RUNTIME, "the coordinator cancelled this client's requests, because it had stopped reading"};
    if (client->health == SEND_FULL) {
        cancel_all(clients, client);
        return listener_refuse(clients->listener, client->peer, &OVERRUN) == SEND_FULL;
    }
    if (!id_map_any(&client->tickets))
        return false;
    send_message(client, WIRE_CLIENT_HEARTBEAT);
    return client->health != SEND_GONE;
}

void clients_beat(Clients *clients) {
    for (Client *client = LIST_FIRST(&clients->list), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        if (!beat(clients, client))
            drop(clients, client);
    }
}
