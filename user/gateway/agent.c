/* The relay as HAProxy's SPOE agent. HAProxy holds each request until the agent has set the
 * variables that haproxy.c acts on, and refuses the request if they are missing. */
#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "gateway/judge.h"
#include "gateway/preamble.h"
#include "gateway/relay.h"
#include "shared/gate.h"
#include "util/clock.h"

/* Far more than HAProxy needs, and fewer than the relay's spare descriptors. */
#define MAX_AGENTS 200

/* More than HTTP/2 lets a connection have open. The rest are refused. */
#define MAX_HELD 128

struct agent {
	struct relay *relay;
	__u32 id;
	int fd;
	struct event *readable, *writable;
	struct evbuffer *out, *actions;
	size_t size;
	char in[sizeof(__be32) + SPOP_MAX_FRAME];
};

static void agent_free(struct agent *agent)
{
	table_remove(&agent->relay->agents, &agent->id, sizeof(agent->id));
	event_free(agent->readable);
	event_free(agent->writable);
	evbuffer_free(agent->out);
	evbuffer_free(agent->actions);
	release_fd(&agent->fd);
	free(agent);
}

/* A failed socket becomes readable, too. */
static void on_writable(evutil_socket_t fd, short what, void *context)
{
	struct agent *agent = context;

	(void)what;
	if (evbuffer_get_length(agent->out) &&
	    (evbuffer_write(agent->out, fd) >= 0 || errno == EAGAIN) &&
	    evbuffer_get_length(agent->out))
		event_add(agent->writable, NULL);
}

static void report(const struct connection *connection, const struct judgement *judgement,
                   enum outcome outcome)
{
	struct gateway_call call = call_about(connection, GATEWAY_REQUEST);
	AUTO_FREE char *item = judgement_item(judgement);

	call.outcome = outcome;
	call.reason = judgement->reason;
	call.word = connection->permit.word;
	call.number = judgement->rule ? judgement->rule - connection->permit.rules + 1 : 0;
	snprintf(call.method, sizeof(call.method), "%s", judgement->judged ?: judgement->method);
	snprintf(call.path, sizeof(call.path), "%.*s", (int)strcspn(judgement->target, "?"),
	         judgement->target);
	snprintf(call.detail, sizeof(call.detail), "%s", judgement->detail ?: "");
	if (item && strlen(item) < sizeof(call.item))
		snprintf(call.item, sizeof(call.item), "%s", item);
	relay_report(connection->relay, &call);
}

/* HAProxy's own rules can set only headers whose names are in its configuration. */
static void set_swaps(struct evbuffer *actions, const struct judgement *judgement)
{
	static const char *const variables[][2] = { { "authorization", "authorization" },
		                                    { "x-api-key", "x_api_key" },
		                                    { "api-key", "api_key" } };
	AUTO_FREE char *others = NULL;

	for (size_t i = 0; i < judgement->swap_count; i++) {
		const struct swap *swap = &judgement->swaps[i];
		const char *variable = NULL;

		for (size_t j = 0; j < ARRAY_SIZE(variables); j++)
			variable =
				strcmp(swap->header, variables[j][0]) ? variable : variables[j][1];
		if (variable) {
			spop_set(actions, variable, swap->value);
			continue;
		}

		AUTO_FREE char *before = others;

		others = xasprintf("%s%s:%s\n", before ?: "", swap->header, swap->value);
	}
	if (others)
		spop_set(actions, "headers", others);
}

static void judge(const struct connection *connection, const struct spop_frame *frame,
                  struct evbuffer *actions)
{
	const struct permit *permit = &connection->permit;
	struct origin origin = { connection->name, connection->from.steered.to.port,
		                 connection->check == CHECK_TLS };
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	struct verdict verdict;
	__u64 now = clock_now();

	/* The hooks cut the client off, and log that. This stops what it had sent before. */
	if (gate_shut(&connection->relay->slots[connection->from.slot], permit->word, now,
	              &verdict) &&
	    verdict_blocks(&verdict, permit->word))
		return;
	judge_request(permit, &origin, frame, now, &judgement);
	verdict = (struct verdict){ .until = judgement.allowed ? FOREVER : 0,
		                    .reason = judgement.reason,
		                    .quiet = judgement.rule && judgement.rule->quiet };
	if (!judgement.allowed || permit->word & WORD_AUDIT)
		report(connection, &judgement, verdict_outcome(&verdict, permit->word));
	if (verdict_blocks(&verdict, permit->word)) {
		AUTO_FREE char *text = judgement_explain(&judgement, permit, &origin);

		spop_set(actions,
		         judgement.reason == REASON_NAME_MISMATCH ? "misdirected" : "denied", text);
		return;
	}
	set_swaps(actions, &judgement);
	if (permit->authority)
		spop_set(actions, "proxied", "yes");
	spop_set_number(actions, "sandbox", connection->from.steered.sandbox);
	spop_set(actions, "name", connection->name);
}

/* Returns false if the frame is malformed, or ends the conversation. */
static bool handle_frame(struct agent *agent, struct bytes bytes)
{
	struct spop_frame frame;

	if (!spop_parse(bytes, &frame))
		return false;
	if (frame.type == SPOP_HAPROXY_HELLO)
		spop_write_hello(agent->out);
	if (frame.type != SPOP_NOTIFY)
		return frame.type == SPOP_HAPROXY_HELLO;

	struct connection *connection = connection_by_id(
		agent->relay, proxy_connection_of(frame.source.at, frame.source.size));
	bool open = connection && connection->pump && connection->permit.way == WAY_DECRYPT;
	bool current = open && connection_is_current(connection);

	if (open && !current && connection->held_count < MAX_HELD) {
		*APPEND(connection->held, connection->held_count) =
			(struct held_request){ agent->id, xmemdup(bytes.at, bytes.size),
			                       bytes.size };
		return true;
	}
	if (current)
		judge(connection, &frame, agent->actions);
	spop_write_ack(agent->out, &frame, agent->actions);
	return true;
}

void agent_answer_held(struct connection *connection)
{
	AUTO_FREE struct held_request *held = TAKE(connection->held);
	size_t count = connection->held_count;

	connection->held_count = 0;
	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *frame = held[i].frame;
		struct agent *agent = table_get(&connection->relay->agents, &held[i].agent,
		                                sizeof(held[i].agent));

		if (!agent)
			continue;
		handle_frame(agent, (struct bytes){ frame, held[i].size });
		on_writable(agent->fd, EV_WRITE, agent);
	}
}

static bool handle_frames(struct agent *agent)
{
	size_t at = 0;

	for (__be32 length; agent->size - at >= sizeof(length);) {
		memcpy(&length, agent->in + at, sizeof(length));

		struct bytes frame = { agent->in + at + sizeof(length), ntohl(length) };

		if (frame.size > SPOP_MAX_FRAME)
			return false;
		if (frame.size > agent->size - at - sizeof(length))
			break;
		if (!handle_frame(agent, frame))
			return false;
		at += sizeof(length) + frame.size;
	}
	agent->size -= at;
	memmove(agent->in, agent->in + at, agent->size);
	return true;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
	struct agent *agent = context;
	ssize_t size = read(fd, agent->in + agent->size, sizeof(agent->in) - agent->size);

	if (size < 0 && errno == EAGAIN)
		return;
	agent->size += size > 0 ? size : 0;
	if (size > 0 && handle_frames(agent))
		on_writable(fd, what, agent);
	else
		agent_free(agent);
}

void agent_accept(struct relay *relay, int fd)
{
	if (relay->agents.count >= MAX_AGENTS) {
		close(fd);
		return;
	}

	struct agent *agent = xalloc(sizeof(*agent));

	agent->relay = relay;
	agent->id = ++relay->last_id;
	agent->fd = fd;
	agent->readable = event_new(relay->loop, fd, EV_READ | EV_PERSIST, on_readable, agent);
	agent->writable = event_new(relay->loop, fd, EV_WRITE, on_writable, agent);
	agent->out = evbuffer_new();
	agent->actions = evbuffer_new();
	table_put(&relay->agents, &agent->id, sizeof(agent->id), agent);
	event_add(agent->readable, NULL);
}
