/* The coordinator's message handlers, with this file in place of its socket, its threads and its clock.
 *
 * The input is a script of four-byte moves: a letter, a peer, an argument and a spare byte. Most moves send a
 * well-formed message, which random bytes would seldom be; `m` damages the next one, and `w` sends raw bytes.
 * Whatever happens, each answer must come in order and end once, and the client library must be able to read
 * whatever is sent. */
#include "client/translate.h"
#include "common/clock.h"
#include "coordinator/lanes.h"
#include "coordinator/metrics_page.h"
#include "coordinator/server.h"
#include "proto/convert.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { PEERS = 4, MOVE_BYTES = 4 };

static const char TOKENIZER[] = "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2}, "
                                "\"merges\": [\"a b\"]}}";

static const char DEFAULTS[] = "{\"temperature\": 0.5, \"max_new_tokens\": 3, \"num_beams\": 2}";

static const char TEMPLATE[] = "{{ messages[0].content }}{# </think> #}";
static const char CHAT[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"ab\"}], \"tools\": [{\"type\": \"function\", "
    "\"function\": {\"name\": \"a\"}}]}";

static char *const NAMES[] = {"", "a", "b\"\\", "\n"}, *const VERSIONS[] = {"", "2"};
static char *const REPLICA_NAMES[PEERS] = {"r0", "r1", "r2", "r3"};

typedef struct {
    uint8_t letter, peer, argument, spare;
} Move;

typedef struct {
    Server server;
    Peer peers[PEERS]; /* a peer that disconnects comes back as another */
    bool has_frame;
    Peer sender;
    zmq_msg_t frame;
    Move damage;
    int beats;
} Scene;

static Scene scene;

static void require(bool condition, const char *what) {
    if (!condition) {
        dprintf(STDERR_FILENO, "broken: %s\n", what);
        abort();
    }
}

/* ---- The socket ---- */

static void read_as_client(zmq_msg_t *frame, bool must_be_sound) {
    Error err;
    Wire__Message *message = wire_decode(frame, &err);
    require(message || !must_be_sound, "the coordinator's messages decode");
    if (message && message->body_case == WIRE__MESSAGE__BODY_STATUS) {
        llm_status_free(translate_status(message, &err));
        return;
    }
    if (message && message->body_case == WIRE__MESSAGE__BODY_EVENT) {
        if (convert_event_is_sound(message->event))
            translate_event(&(News){.message = message}, &(EventStore){0});
        else
            require(!must_be_sound, "the coordinator's events are sound");
    }
    wire_free(message);
}

bool listener_open(Listener *listener, const Settings *settings, Error *err) {
    (void)settings, (void)err;
    *listener = (Listener){.is_local = true};
    return true;
}

void listener_close(Listener *listener) {
    (void)listener;
}

bool listener_receive(Listener *listener, Peer *peer, zmq_msg_t *frame) {
    (void)listener;
    if (!scene.has_frame)
        return false;
    scene.has_frame = false;
    *peer = scene.sender;
    zmq_msg_init(frame);
    zmq_msg_move(frame, &scene.frame);
    return true;
}

Role listener_role(const Listener *listener, const zmq_msg_t *frame) {
    (void)listener, (void)frame;
    return ROLE_ANY;
}

const char *listener_key_name(const Listener *listener, const zmq_msg_t *frame) {
    (void)listener, (void)frame;
    return "";
}

bool listener_admit_replicas(Listener *listener, const char *address, const char *keys, Error *err) {
    (void)listener, (void)address, (void)keys, (void)err;
    return true;
}

SendResult listener_send(Listener *listener, Peer peer, const Wire__Message *message) {
    (void)listener;
    Error err;
    zmq_msg_t frame;
    require(wire_encode(message, &frame, &err), "the coordinator's messages encode");
    read_as_client(&frame, true);
    zmq_msg_close(&frame);
    return scene.peers[peer % PEERS] == peer ? SEND_OK : SEND_GONE;
}

SendResult listener_refuse(Listener *listener, Peer peer, const Error *cause) {
    Wire__Failure failure = convert_error(cause);
    return listener_send(listener, peer, WIRE_MESSAGE(REFUSAL, refusal, &failure));
}

/* ---- Threads and the clock, which would take an input another way each time ---- */

struct WorkLanes {
    TAILQ_HEAD(, Task) queue;
};

WorkLanes *lanes_create(Error *err) {
    WorkLanes *lanes = malloc(sizeof *lanes);
    if (lanes)
        TAILQ_INIT(&lanes->queue);
    else
        error_no_memory(err);
    return lanes;
}

void lanes_free(WorkLanes *lanes) {
    require(!lanes || TAILQ_EMPTY(&lanes->queue), "every task is taken or cancelled");
    free(lanes);
}

int lanes_descriptor(const WorkLanes *lanes) {
    (void)lanes;
    return -1;
}

void lanes_add(WorkLanes *lanes, Task *task, size_t bytes) {
    (void)bytes;
    TAILQ_INSERT_TAIL(&lanes->queue, task, link);
}

void lanes_cancel(WorkLanes *lanes, Task *task) {
    TAILQ_REMOVE(&lanes->queue, task, link);
    task->discard(task);
}

Task *lanes_take(WorkLanes *lanes) {
    Task *task = TAILQ_FIRST(&lanes->queue);
    if (task) {
        TAILQ_REMOVE(&lanes->queue, task, link);
        task->run(task);
    }
    return task;
}

double clock_seconds(void) {
    return 1 + scene.beats * WIRE_BEAT_SECONDS;
}

Timestamp clock_stamp(void) {
    return (Timestamp){""};
}

/* ---- A request of our own, whose two answers are checked ---- */

typedef struct {
    Job *job; /* NULL after its last event */
    int tokens;
} Witness;

static Witness witnesses[2];
static char witnessed_version[MODEL_NAME_BYTES + MODEL_VERSION_BYTES]; /* empty until their first token */

static void hear(void *context, Wire__Event *event) {
    Witness *witness = context;
    require(witness->job, "nothing follows an answer's end");
    if (event->kind_case == WIRE__EVENT__KIND_TOKEN) {
        require(event->token->position == 1 + witness->tokens++, "no token is lost or repeated");
        const Wire__Description *description = witness->job->replica->description;
        char version[sizeof witnessed_version];
        snprintf(version, sizeof version, "%s/%s", description->served_name, description->version);
        require(!*witnessed_version || strcmp(version, witnessed_version) == 0,
                "one version gives all the answers");
        memcpy(witnessed_version, version, sizeof version);
    }
    if (event->kind_case == WIRE__EVENT__KIND_DONE)
        require(event->done->generated_tokens == witness->tokens, "an answer's length is its tokens'");
    if (convert_event_is_last(event))
        witness->job = NULL;
}

static void keep_witnesses_in_flight(void) {
    if (witnesses[0].job || witnesses[1].job)
        return;
    Error refusal;
    Wire__Options options = WIRE__OPTIONS__INIT;
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    submit.options = &options;
    submit.prompt_ids = &(int32_t){0};
    submit.n_prompt_ids = 1;
    *witnessed_version = '\0';
    for (size_t i = 0; i < COUNT_OF(witnesses); i++) {
        JobSink sink = {.deliver = hear, .context = &witnesses[i]};
        witnesses[i] =
            (Witness){router_submit(&scene.server.router, &submit, witnesses[0].job, sink, &refusal), 0};
    }
}

/* ---- Moves ---- */

static void hand_over(Move move) {
    size_t size = zmq_msg_size(&scene.frame);
    if (scene.damage.letter && size)
        ((uint8_t *)zmq_msg_data(&scene.frame))[scene.damage.peer % size] = scene.damage.argument;
    scene.damage = (Move){0};
    read_as_client(&scene.frame, false);
    scene.sender = scene.peers[move.peer % PEERS];
    scene.has_frame = true;
}

static void say(Move move, const Wire__Message *message) {
    Error err;
    require(wire_encode(message, &scene.frame, &err), "our messages encode");
    hand_over(move);
}

static void join(Move move) {
    Wire__Limits limits = WIRE__LIMITS__INIT;
    limits.vocabulary = 3;
    limits.max_context = limits.max_input_tokens = move.argument & 1 ? 6 : 64;
    limits.max_requests = limits.kv_pages = 1 + (move.argument & 2);
    Wire__Description description = WIRE__DESCRIPTION__INIT;
    description.fingerprint = move.argument & 4;
    description.limits = &limits;
    description.name = REPLICA_NAMES[move.peer % PEERS];
    if (move.letter == 'J') {
        description.served_name = NAMES[move.spare % 4];
        description.version = VERSIONS[move.spare >> 2 & 1];
    }
    description.ranks = (Wire__Rank *[]){&(Wire__Rank)WIRE__RANK__INIT};
    description.n_ranks = 1;
    description.has_steers = description.steers = move.argument >> 6 & 1;
    Wire__File file = WIRE__FILE__INIT;
    file.name = "tokenizer.json";
    file.content = (ProtobufCBinaryData){strlen(TOKENIZER), (uint8_t *)TOKENIZER};
    Wire__Join message = WIRE__JOIN__INIT;
    message.description = &description;
    Wire__File template = WIRE__FILE__INIT;
    template.name = "chat_template.jinja";
    template.content = (ProtobufCBinaryData){strlen(TEMPLATE), (uint8_t *)TEMPLATE};
    message.files = (Wire__File *[]){&file, &template};
    message.n_files = move.argument & 8 ? 0 : description.steers ? 2 : 1;
    Wire__File config = WIRE__FILE__INIT;
    config.name = "generation_config.json";
    config.content = (ProtobufCBinaryData){strlen(DEFAULTS), (uint8_t *)DEFAULTS};
    message.more_files = (Wire__File *[]){&config};
    message.n_more_files = move.argument >> 4 & 1;
    message.end_tokens = &(int32_t){2};
    message.n_end_tokens = move.argument >> 5 & 1;
    say(move, WIRE_MESSAGE(JOIN, join, &message));
}

static void submit(Move move) {
    Wire__Options options = WIRE__OPTIONS__INIT;
    options.max_tokens = move.spare % 8 - 1;
    options.prompt_logprobs = move.argument & 4;
    Wire__Submit message = WIRE__SUBMIT__INIT;
    message.id = move.argument;
    message.options = &options;
    message.has_prompt = move.argument & 1;
    message.prompt = (ProtobufCBinaryData){3, (uint8_t *)"aba"};
    message.prompt_ids = (int32_t[20]){2, 1};
    message.n_prompt_ids = message.has_prompt ? 0 : move.argument & 8 ? 20 : 2;
    message.stop = &(ProtobufCBinaryData){3, (uint8_t *)"a a"};
    message.n_stop = move.argument >> 1 & 1;
    message.stop_token_ids = &(int32_t){move.spare >> 6};
    message.n_stop_token_ids = move.argument >> 4 & 1;
    message.has_keep_special_tokens = message.keep_special_tokens = move.argument >> 5 & 1;
    message.has_left_out = move.argument >> 6 & 1;
    message.left_out = move.spare;
    if (move.letter == 'n')
        message.model = NAMES[move.spare >> 3 & 3];
    say(move, WIRE_MESSAGE(SUBMIT, submit, &message));
}

static void submit_wishes(Move move) {
    static const char CONSTRAINT[] = "{\"regex\": \"a+b\"}";
    Wire__Options options = WIRE__OPTIONS__INIT;
    options.max_tokens = move.spare % 8 - 1;
    options.has_min_tokens = options.has_priority = true;
    options.min_tokens = move.spare >> 3 & 3;
    options.priority = move.spare >> 6;
    Wire__Biases biases = WIRE__BIASES__INIT;
    biases.ids = (int32_t[]){0, move.spare % 4};
    biases.amounts = (float[]){1, -100};
    biases.n_ids = biases.n_amounts = 2;
    Wire__Wishes wishes = WIRE__WISHES__INIT;
    wishes.has_constraint = move.argument & 1;
    wishes.constraint = (ProtobufCBinaryData){strlen(CONSTRAINT), (uint8_t *)CONSTRAINT};
    wishes.biases = move.argument & 2 ? &biases : NULL;
    wishes.has_cache_salt = wishes.has_caps_max_tokens = wishes.caps_max_tokens = move.argument & 4;
    wishes.cache_salt = (ProtobufCBinaryData){1, (uint8_t *)"a"};
    wishes.has_calling = wishes.has_thoughts = move.argument >> 3 & 7;
    wishes.calling = (Wire__Calling)(move.argument >> 4 & 3);
    wishes.thoughts = WIRE__THOUGHTS__APART;
    wishes.allowed_tools = &wishes.cache_salt;
    wishes.n_allowed_tools = move.argument >> 6 & 1;
    Wire__Submit message = WIRE__SUBMIT__INIT;
    message.id = move.argument;
    message.options = &options;
    message.wishes = &wishes;
    message.has_messages = wishes.has_calling;
    message.messages = (ProtobufCBinaryData){strlen(CHAT), (uint8_t *)CHAT};
    message.prompt_ids = &(int32_t){1};
    message.n_prompt_ids = !message.has_messages;
    message.stop = &(ProtobufCBinaryData){2, (uint8_t *)"aa"};
    message.n_stop = 1;
    say(move, WIRE_MESSAGE(SUBMIT, submit, &message));
}

/* Each half of the argument is a model, and each two bits of the spare byte are a replica's fate. */
static void direct(Move move) {
    Wire__Directive directive = WIRE__DIRECTIVE__INIT;
    Wire__Directive__Serving models[2], *model_list[] = {&models[0], &models[1]};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        int bits = move.argument >> 4 * i;
        wire__directive__serving__init(&models[i]);
        models[i].name = NAMES[bits % 4];
        models[i].version = VERSIONS[bits >> 2 & 1];
        models[i].waits = bits >> 3 & 1;
    }
    directive.models = model_list;
    directive.n_models = move.peer % 3;
    Wire__Directive__Retirement retirees[PEERS], *retiree_list[PEERS];
    directive.retiring = retiree_list;
    for (int i = 0; i < PEERS; i++) {
        wire__directive__retirement__init(&retirees[i]);
        retirees[i].replica = REPLICA_NAMES[i];
        retirees[i].moves = move.spare >> 2 * i & 2;
        if (move.spare >> 2 * i & 1)
            retiree_list[directive.n_retiring++] = &retirees[i];
    }
    server_direct(&scene.server, &directive, &(Error){0});
}

/* The event that is due for one of the peer's jobs. */
static void answer(Move move) {
    const Replica *replica = fleet_find(&scene.server.fleet, scene.peers[move.peer % PEERS]);
    const Job *job = !replica            ? NULL
                     : move.argument & 1 ? job_list_last(&replica->running)
                                         : TAILQ_FIRST(&replica->running.jobs);
    Wire__Token token = WIRE__TOKEN__INIT;
    token.id = move.spare % 4;
    token.position = !job ? 0 : move.letter == 'p' ? job->scored + 1 : (int32_t)job_token_count(job);
    Wire__Done done = WIRE__DONE__INIT;
    Wire__Failure failure = WIRE__FAILURE__INIT;
    Wire__Event event = WIRE__EVENT__INIT;
    event.id = job ? job->id : move.argument;
    switch (move.letter) {
    case 'p': event.kind_case = WIRE__EVENT__KIND_PROMPT_TOKEN, event.prompt_token = &token; break;
    case 't': event.kind_case = WIRE__EVENT__KIND_TOKEN, event.token = &token; break;
    case 'd': event.kind_case = WIRE__EVENT__KIND_DONE, event.done = &done; break;
    default: event.kind_case = WIRE__EVENT__KIND_FAILED, event.failed = &failure; break;
    }
    Wire__Events events = WIRE__EVENTS__INIT;
    events.events = (Wire__Event *[]){&event};
    events.n_events = 1;
    say(move, WIRE_MESSAGE(EVENTS, events, &events));
}

/* Returns how many of the bytes after the move it used. */
static size_t play(Move move, const uint8_t *rest, size_t rest_size) {
    Wire__Id id = WIRE__ID__INIT;
    id.id = move.argument;
    Wire__Report report = WIRE__REPORT__INIT;
    report.state = (Wire__State)((move.argument + 1) % 4);
    Wire__Goodbye goodbye = WIRE__GOODBYE__INIT;
    goodbye.failure = move.argument & 1 ? &(Wire__Failure)WIRE__FAILURE__INIT : NULL;
    size_t raw_size = MIN(move.argument, rest_size);
    switch (move.letter) {
    case 'v': direct(move); break;
    case 'J':
    case 'j': join(move); break;
    case 'r': say(move, WIRE_MESSAGE(REPORT, report, &report)); break;
    case 'g': say(move, WIRE_MESSAGE(GOODBYE, goodbye, &goodbye)); break;
    case 'p':
    case 't':
    case 'd':
    case 'f': answer(move); break;
    case 'n':
    case 's': submit(move); break;
    case 'S': submit_wishes(move); break;
    case 'c': say(move, WIRE_MESSAGE(CANCEL, cancel, &id)); break;
    case 'q': say(move, WIRE_MESSAGE(ASK_STATUS, ask_status, &id)); break;
    case 'x': scene.peers[move.peer % PEERS] += PEERS; break;
    case 'D': server_drain(&scene.server); break;
    case 'm': scene.damage = move; break;
    case 'w':
        zmq_msg_init_size(&scene.frame, raw_size);
        memcpy(zmq_msg_data(&scene.frame), rest, raw_size);
        hand_over(move);
        return raw_size;
    default: break; /* such as `b`, a heartbeat */
    }
    return 0;
}

static bool is_encoding(const Server *server) {
    const ServedModel *served;
    TAILQ_FOREACH(served, &server->fleet.catalog.models, link) {
        const Pool *pool;
        TAILQ_FOREACH(pool, &served->pools, link) {
            if (pool->encoding.count > 0)
                return true;
        }
    }
    return false;
}

static void check_accounts(const Server *server) {
    int jobs = 0;
    const ServedModel *served;
    TAILQ_FOREACH(served, &server->fleet.catalog.models, link) {
        int found = served_waiting(served);
        const Replica *replica;
        TAILQ_FOREACH(replica, &server->fleet.replicas, link) {
            found += replica->pool->served == served ? replica->running.count : 0;
        }
        require(found == served->job_count && (found > 0 || served->bytes == 0), "a model's accounts add up");
        jobs += found;
    }
    require(jobs == server->router.job_count, "every job is somewhere");
}

static void settle(Server *server, bool is_beat) {
    scene.beats += is_beat;
    server_turn(server, is_beat);
    while (is_encoding(server))
        server_turn(server, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const Settings SETTINGS = {.http = "off",
                                      .silence_timeout = 2,
                                      .replica_wait = 2,
                                      .drain_timeout = 1,
                                      .max_queue = 6,
                                      .sampling_defaults = SAMPLING_DEFAULTS_MODEL,
                                      .quiet = true};
    static FILE *discard; /* for the coordinator's log */
    if (!discard)
        stderr = discard = fopencookie(NULL, "w", (cookie_io_functions_t){0});

    Error err;
    Server *server = &scene.server;
    scene = (Scene){.peers = {0, 1, 2, 3}};
    require(server_open(server, &SETTINGS, &err), "the server opens");
    server->router.last_id = 0;
    for (size_t at = 0; size - at >= MOVE_BYTES;) {
        Move move = {data[at], data[at + 1], data[at + 2], data[at + 3]};
        at += MOVE_BYTES;
        keep_witnesses_in_flight();
        at += play(move, data + at, size - at);
        settle(server, move.letter == 'b');
        check_accounts(server);
    }
    Bytes metrics;
    require(metrics_render(&server->router, &metrics, &err), "the metrics render");
    free(metrics.data);
    server_close(server);
    require(!witnesses[0].job && !witnesses[1].job && !server->router.job_count, "every request ends");
    return 0;
}
