#include "sandbox/gateway/gateway.h"

#include <netinet/tcp.h>
#include <string.h>

#include "events/event_bus.h"
#include "policy/routes.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/gateway/asks.h"
#include "sandbox/gateway/held.h"
#include "sandbox/gateway/permits.h"
#include "sandbox/gateway/reports.h"
#include "sandbox/gateway/trust.h"
#include "sandbox/targets/link_steering.h"
#include "util/net.h"
#include "util/text.h"

/* A restart is a problem for this long, and is logged at most this often. */
#define FAILURE_TIME (60 * SECOND)

struct gateway_state {
	const struct gateway_backend *backend;
	struct gateway_service *service;
	struct table users; /* the ids of the sandboxes whose policies need it */
	bool needed;        /* since the last tick */
	bool accepted;      /* a connection, since gateway_is_drained() */
	char *failure;
	__u64 failed_at, next_notice;
};

static void on_steered(struct sandbox_manager *manager, const struct steered *steered,
                       bool in_own_netns, int client)
{
	struct gateway_state *state = manager->gateway;
	struct sandbox *sandbox = sandbox_by_id(manager, steered->sandbox);
	AUTO_CLOSE int fd = client;

	state->accepted = true;
	if (!sandbox)
		return;

	struct gateway_source from = { *steered, sandbox->index, in_own_netns, { 0 } };

	sandbox_count_accepted(sandbox);
	sandbox->used_gateway = true;
	socket_prepare_for_relay(fd);
	if (state->backend->hand_over(state->service, &from, permits_sniffing(sandbox, steered),
	                              fd)) {
		take_fd(&fd);
		return;
	}
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
	           sizeof(struct linger));
	reports_gateway_down(sandbox, &(struct gateway_call){ .from = from },
	                     "the relay is down, or has stalled");
}

static void on_call(void *context, struct gateway *gateway, const struct gateway_call *call)
{
	struct sandbox_manager *manager = context;
	struct sandbox *sandbox = sandbox_by_id(manager, call->from.steered.sandbox);

	if (sandbox)
		sandbox->used_gateway = true;
	if (call->kind <= GATEWAY_CERTIFICATE)
		permits_answer(sandbox, manager->gateway->backend, gateway, call);
	else if (sandbox && call->kind == GATEWAY_ABANDONED)
		asks_leave(sandbox, call);
	else if (sandbox)
		reports_log(sandbox, call);
}

static void on_changed(void *context, bool up)
{
	struct sandbox_manager *manager = context;

	manager->kernel->settings()->gateway_up = up;
	if (!up)
		asks_expire_all(manager, "the gateway's relay has ended");
}

static void on_restarted(void *context, const char *process, const char *why)
{
	const struct sandbox_manager *manager = context;
	struct gateway_state *state = manager->gateway;
	AUTO_FREE char *shown = text_printable(why);

	free(state->failure);
	state->failure =
		xasprintf("%s of the gateway ended, and is started again: %s", process, shown);
	state->failed_at = manager->now();
	if (state->failed_at < state->next_notice)
		return;
	state->next_notice = state->failed_at + FAILURE_TIME;
	complain("%s", state->failure);
	event_bus_publish(0, event_of_notice(NULL, "gateway-restarted", state->failure));
}

const char *gateway_recent_failure(const struct sandbox_manager *manager)
{
	const struct gateway_state *state = manager->gateway;

	return manager->now() - state->failed_at < FAILURE_TIME ? state->failure : NULL;
}

static void broadcast(const struct sandbox_manager *manager, json_t *job)
{
	manager->gateway->backend->broadcast(manager->gateway->service, job);
}

void gateway_start(struct sandbox_manager *manager, const struct sandbox_environment *environment)
{
	struct gateway_state *state = manager->gateway = xalloc(sizeof(*state));
	struct gateway_callbacks callbacks = { on_call, on_changed, on_restarted, manager };
	const struct gateway_backend *backend = environment->gateway;

	asks_start(manager, environment->ask_wait, broadcast);
	manager->on_steered = on_steered;
	link_steering_start(manager);
	state->backend = backend;
	state->service = backend->start(manager->loop, manager->tables.folder,
	                                manager->kernel->slots_fd(), &callbacks);
}

void gateway_stop(struct sandbox_manager *manager)
{
	AUTO_FREE struct gateway_state *state = TAKE(manager->gateway);

	state->backend->stop(state->service);
	link_steering_stop(manager);
	asks_stop(manager);
	table_clear(&state->users, NULL);
	free(state->failure);
}

int gateway_prepare(struct sandbox_manager *manager, const struct policy *policy,
                    struct error *error)
{
	struct gateway_state *state = manager->gateway;
	bool decrypts = policy_decrypts(policy);

	if (!policy_needs_gateway(policy))
		return 0;
	state->needed = true;
	return state->backend->need(state->service, decrypts, error)
	               ?: decrypts ? trust_open(manager, error)
	                           : 0;
}

/* A container's veth is left for later, since the cgroup hooks usually steer its connections. */
void gateway_follow(struct sandbox *sandbox)
{
	struct table *users = &sandbox->manager->gateway->users;
	const __u32 *id = &sandbox->subject.id;

	if (!policy_needs_gateway(sandbox->rules->policy)) {
		table_remove(users, id, sizeof(*id));
		return;
	}
	table_put(users, id, sizeof(*id), sandbox);
	sandbox->used_gateway = true;
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].tap || !sandbox->cgroup_count)
			link_steering_open(sandbox, sandbox->links[i].id);
}

void gateway_tick(struct sandbox_manager *manager)
{
	struct gateway_state *state = manager->gateway;

	if (!state->needed && !state->users.count)
		state->backend->retire(state->service);
	state->needed = state->users.count;
}

bool gateway_is_drained(struct sandbox_manager *manager)
{
	bool accepted = manager->gateway->accepted;

	manager->gateway->accepted = false;
	return !accepted;
}

bool gateway_flush(struct sandbox *sandbox)
{
	const struct gateway_state *state = sandbox->manager->gateway;

	asks_expire(sandbox, "the sandbox has ended");
	if (sandbox->used_gateway && !sandbox->flushed_gateway)
		state->backend->forget(state->service, sandbox->subject.id, sandbox->runner.pid);
	sandbox->flushed_gateway = true;
	return !state->backend->is_flushing(state->service, sandbox->subject.id);
}

void gateway_cut(const struct sandbox *sandbox)
{
	const struct gateway_state *state = sandbox->manager->gateway;

	if (sandbox->used_gateway)
		state->backend->forget(state->service, sandbox->subject.id, false);
}

void gateway_forget(struct sandbox *sandbox)
{
	asks_forget(sandbox);
	held_forget(sandbox);
	table_remove(&sandbox->manager->gateway->users, &sandbox->subject.id,
	             sizeof(sandbox->subject.id));
	link_steering_forget(sandbox);
}
