#include "coordinator/http/connections.h"

#include <stdlib.h>
#include <sys/socket.h>

/* The library takes a turn or two to notice a closed socket, and accepts more meanwhile. */
enum { ROOM_FOR_CLOSING = 32 };

typedef enum { CONNECTION_CLOSABLE, CONNECTION_BUSY, CONNECTION_CLOSED } ConnectionState;

struct HttpConnection {
    int socket;
    ConnectionState state;
    bool has_asked; /* a request has come as far as the end of its headers */
    TAILQ_ENTRY(HttpConnection) link;
};

void connections_init(Connections *connections, int most, bool is_tls) {
    *connections = (Connections){.most = most, .is_tls = is_tls};
    TAILQ_INIT(&connections->closable);
}

static void move(Connections *connections, HttpConnection *connection, ConnectionState state) {
    if (connection->state == CONNECTION_CLOSED)
        return;
    if (connection->state == CONNECTION_CLOSABLE)
        TAILQ_REMOVE(&connections->closable, connection, link);
    connection->state = state;
    if (state == CONNECTION_CLOSABLE)
        TAILQ_INSERT_TAIL(&connections->closable, connection, link);
    connections->staying -= state == CONNECTION_CLOSED;
}

/* A client that is only slow to send its first request finds the answer that it would have got. */
static void close_quietest(Connections *connections) {
    static const char REFUSAL[] =
        "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    HttpConnection *connection = TAILQ_FIRST(&connections->closable);
    if (!connection->has_asked && !connections->is_tls)
        send(connection->socket, REFUSAL, sizeof REFUSAL - 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(connection->socket, SHUT_RDWR);
    move(connections, connection, CONNECTION_CLOSED);
}

void connections_add(Connections *connections, struct MHD_Connection *connection, void **own) {
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    HttpConnection *added = *own = malloc(sizeof *added);
    if (!added) {
        shutdown(socket, SHUT_RDWR);
        return;
    }
    *added = (HttpConnection){.socket = socket, .state = CONNECTION_CLOSABLE};
    TAILQ_INSERT_TAIL(&connections->closable, added, link);
    if (++connections->staying > connections->most - ROOM_FOR_CLOSING)
        close_quietest(connections);
}

void connections_remove(Connections *connections, void *own) {
    if (own)
        move(connections, own, CONNECTION_CLOSED);
    free(own);
}

void connections_note(Connections *connections, struct MHD_Connection *connection, bool has_query) {
    HttpConnection *own =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!own)
        return;
    own->has_asked = true;
    move(connections, own, has_query ? CONNECTION_BUSY : CONNECTION_CLOSABLE);
}
