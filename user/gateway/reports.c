/* The relay's calls to the daemon. Questions go at once. Reports wait until the socket has room, so
 * that one sandbox's flood of denials delays no other's connections. */
#include <string.h>
#include <unistd.h>

#include "gateway/channel.h"
#include "gateway/relay.h"

#define MAX_REPORTS 256 /* of one sandbox */

/* With no connection left, the relay waits this long for a daemon to take its reports. */
#define PATIENCE_SECONDS 60

struct report {
	STAILQ_ENTRY(report) link;
	struct gateway_call call;
};

struct gateway_call call_about(const struct connection *connection, enum gateway_call_kind kind)
{
	struct gateway_call call = { .kind = kind,
		                     .connection = connection->id,
		                     .from = connection->from,
		                     .check = connection->check };

	memcpy(call.name, connection->name, sizeof(call.name));
	return call;
}

void relay_ask(const struct relay *relay, const struct gateway_call *call)
{
	if (relay->daemon)
		channel_send(relay->daemon, call, sizeof(*call), -1);
}

struct tenant *tenant_of(struct relay *relay, __u32 sandbox)
{
	struct tenant *tenant = table_get(&relay->tenants, &sandbox, sizeof(sandbox));

	if (!tenant) {
		tenant = xalloc(sizeof(*tenant));
		tenant->sandbox = sandbox;
		table_put(&relay->tenants, &sandbox, sizeof(sandbox), tenant);
	}
	return tenant;
}

static void on_patience_over(evutil_socket_t fd, short what, void *context)
{
	(void)fd, (void)what, (void)context;
	_exit(EXIT_SUCCESS);
}

void relay_exit_if_done(struct relay *relay)
{
	bool undelivered =
		!STAILQ_EMPTY(&relay->reports) || (relay->daemon && channel_queued(relay->daemon));

	if (!relay->retired || relay->open)
		return;
	relay->exit_timer = relay->exit_timer ?: evtimer_new(relay->loop, on_patience_over, NULL);
	evtimer_add(relay->exit_timer,
	            &(struct timeval){ .tv_sec = undelivered ? PATIENCE_SECONDS : 0 });
}

void tenant_settle(struct relay *relay, struct tenant *tenant)
{
	if (!tenant->reports && tenant->lost) {
		relay_ask(relay, tenant->lost);
		free(TAKE(tenant->lost));
	}
	if (tenant->open || tenant->reports)
		return;
	if (tenant->forgetting)
		relay_ask(relay, &(struct gateway_call){ .kind = GATEWAY_FORGOTTEN,
		                                         .from.steered.sandbox = tenant->sandbox });
	free(table_remove(&relay->tenants, &tenant->sandbox, sizeof(tenant->sandbox)));
	relay_exit_if_done(relay);
}

void relay_send_reports(struct relay *relay)
{
	while (relay->daemon && !channel_queued(relay->daemon) && !STAILQ_EMPTY(&relay->reports)) {
		AUTO_FREE struct report *report = STAILQ_FIRST(&relay->reports);
		struct tenant *tenant = tenant_of(relay, report->call.from.steered.sandbox);

		STAILQ_REMOVE_HEAD(&relay->reports, link);
		relay_ask(relay, &report->call);
		tenant->reports--;
		tenant_settle(relay, tenant);
	}
	relay_exit_if_done(relay);
}

static void count_lost(struct tenant *tenant, const struct gateway_call *call)
{
	if (call->kind != GATEWAY_REQUEST ||
	    (call->outcome != OUTCOME_DENY && call->outcome != OUTCOME_WOULD_DENY))
		return;
	if (!tenant->lost) {
		tenant->lost = xmemdup(call, sizeof(*call));
		tenant->lost->kind = GATEWAY_LOST;
		tenant->lost->number = 0;
	}
	tenant->lost->number++;
}

void relay_report(struct relay *relay, const struct gateway_call *call)
{
	struct tenant *tenant = tenant_of(relay, call->from.steered.sandbox);

	if (tenant->reports >= MAX_REPORTS) {
		count_lost(tenant, call);
		return;
	}

	struct report *report = xalloc(sizeof(*report));

	report->call = *call;
	STAILQ_INSERT_TAIL(&relay->reports, report, link);
	tenant->reports++;
	relay_send_reports(relay);
}
