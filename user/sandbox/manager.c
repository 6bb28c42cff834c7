/* Starts, ticks and stops the manager. */
#include "events/event_bus.h"
#include "kernel/heartbeat.h"
#include "sandbox/adopt.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/audit/tally_reader.h"
#include "sandbox/audit/usage.h"
#include "sandbox/core/worklist.h"
#include "sandbox/create.h"
#include "sandbox/end.h"
#include "sandbox/expiry.h"
#include "sandbox/gateway/asks.h"
#include "sandbox/gateway/gateway.h"
#include "sandbox/gateway/trust.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/prefetch.h"
#include "sandbox/lookup/proxies.h"
#include "sandbox/lookup/requests.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/link_steering.h"
#include "sandbox/targets/orphans.h"
#include "sandbox/targets/targets.h"
#include "sandbox/upkeep.h"
#include "sandbox/watch.h"
#include "util/worker.h"

static void send_heartbeat(const struct sandbox_manager *manager)
{
	heartbeat_send(manager->kernel->settings(), manager->now());
}

/* Catches up with what happened to a sandbox while no daemon ran. */
static void resume(struct sandbox *sandbox)
{
	struct error error;

	if (sandbox->runner.pid ? !sandbox_follow_runner(sandbox) : !targets_remain(sandbox)) {
		sandbox_end(sandbox, "it ended while no daemon ran");
		return;
	}
	upkeep_add(sandbox);
	if (gateway_prepare(sandbox->manager, sandbox->rules->policy, &error))
		event_builder_gateway_error(sandbox, "%s", error.text);
	gateway_follow(sandbox);
	watch_follow(sandbox);
	discovery_revisit(sandbox);
	if (sandbox->slot->word & WORD_PREFETCHING)
		prefetch_start(sandbox, NULL);
	expiry_check(sandbox);
	expiry_arm(sandbox);
}

void sandbox_manager_tick(struct sandbox_manager *manager)
{
	send_heartbeat(manager);
	tally_reader_tick(manager);
	usage_tick(manager);
	if (upkeep_tick(manager))
		adopt_postponed(manager, resume);
	adopt_sweep_leftovers(manager);
	gateway_tick(manager);
	event_bus_tick();
}

static int start(struct sandbox_manager *manager, const struct sandbox_environment *environment,
                 struct error *error)
{
	struct sandbox *sandbox;
	int result = worker_start(manager->loop);

	if (result)
		return fail(error, -result, "cannot start a thread: %m");
	result = trust_start(manager, environment, error);
	result = result ?: manager->kernel->link_hooks_route(error);
	result = result ?: manager->kernel->own_addresses_start(manager->loop, error);
	result = result ?: lookups_start(manager, environment->dns, environment->min_ttl, error);
	result = result ?: requests_start(manager, error);
	result = result ?: adopt_all(manager, error);
	usage_start(manager, environment->usage_interval);
	result = result ?: tally_reader_start(manager, error);
	if (result)
		return result;
	if (sandbox_count(manager))
		event_bus_publish(0,
		                  event_of_notice(NULL, "daemon-started",
		                                  "Postern " VERSION " took over the sandboxes"));
	table_foreach(&manager->by_id, sandbox)
		resume(sandbox);
	requests_restore(manager);
	return 0;
}

int sandbox_manager_start(const struct sandbox_environment *environment,
                          struct sandbox_manager **out, struct error *error)
{
	struct sandbox_manager *manager = xalloc(sizeof(*manager));

	manager->loop = environment->loop;
	manager->kernel = environment->kernel;
	manager->now = environment->now;
	manager->default_proxy = environment->default_proxy;
	tables_init(&manager->tables, manager->kernel, manager->now, environment->state_folder);
	upkeep_start(manager);
	proxies_start(manager);
	gateway_start(manager, environment);

	/* Adopting many sandboxes takes seconds. */
	AUTO(heartbeat_release)
	struct heartbeat *heartbeat = heartbeat_keep(manager->kernel->settings(), manager->now);
	int result = start(manager, environment, error);

	if (result)
		sandbox_manager_stop(manager);
	else
		*out = manager;
	return result;
}

void sandbox_manager_drain(struct sandbox_manager *manager)
{
	requests_divert_streams(manager);
	link_steering_drain(manager);
	lookups_drain(manager);
}

bool sandbox_manager_is_drained(struct sandbox_manager *manager)
{
	send_heartbeat(manager); /* so that the next daemon has all of its time */
	return gateway_is_drained(manager) && lookups_drain(manager);
}

void sandbox_manager_stop(struct sandbox_manager *manager)
{
	struct sandbox *sandbox;

	/* The next daemon would adopt the policies from before a SIGHUP. */
	while ((sandbox = worklist_take(manager, DUE_RELOAD)))
		watch_reload(sandbox, false);
	proxies_stop_waiting(manager);
	worker_stop();
	asks_expire_all(manager, "the daemon is stopping");
	requests_save(manager);
	lookups_stop(manager);
	table_foreach(&manager->by_id, sandbox) {
		event_builder_flush(sandbox);
		overload_flush(sandbox);
	}
	tally_reader_stop(manager);
	usage_stop(manager);
	requests_stop(manager);
	manager->kernel->own_addresses_stop();

	manager->tables.closing = true;
	table_foreach(&manager->by_id, sandbox)
		sandbox_forget(sandbox);
	proxies_stop(manager);
	gateway_stop(manager);
	upkeep_stop(manager);
	table_clear(&manager->by_id, NULL);
	table_clear(&manager->by_name, NULL);
	table_clear(&manager->unadopted, free);
	orphans_clear(manager);
	trust_close(manager);
	tables_release(&manager->tables);
	free(manager);
}
