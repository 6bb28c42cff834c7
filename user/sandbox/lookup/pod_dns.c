#include "sandbox/lookup/pod_dns.h"

#include "policy/cluster.h"
#include "sandbox/audit/event_builder.h"
#include "shared/address.h"
#include "util/net.h"

static bool read_server(const json_t *list, size_t index, struct upstream *server)
{
	*server = (struct upstream){ .port = DNS_PORT };
	return index < POD_MAX_SERVERS &&
	       address_parse(json_string_value(json_array_get(list, index)) ?: "",
	                     &server->address);
}

static bool is_among(const struct dns_servers *servers, const struct upstream *server)
{
	for (size_t i = 0; i < servers->count; i++)
		if (address_equal(&servers->list[i].address, &server->address))
			return true;
	return false;
}

/* The daemon asks from the node, and opens what the server answers. So it takes a server that the
 * pod's author chose only if the policy allows its address, and never the node's loopback. */
static bool may_ask(struct sandbox *sandbox, const struct upstream *server, bool report)
{
	struct address address = address_canonical(&server->address);
	struct destination to = { .address = &address,
		                  .own_address = kernel_of(sandbox)->own_addresses_have(&address),
		                  .service = SERVICE(PROTO_UDP, DNS_PORT) };

	if (address_is_loopback(&address) || address_is_unspecified(&address))
		return false;

	struct decision decision = {
		.question = { .address = address,
		              .word = sandbox->slot->word,
		              .service = to.service },
		.verdict =
			ruleset_explain(sandbox->rules->ruleset, &to, sandbox_now(sandbox)).verdict,
		.slot = sandbox->index,
	};

	if (decision.verdict.until)
		return true;
	if (report && !sandbox_is_recent(sandbox, sandbox->pod_servers.reported_at)) {
		sandbox->pod_servers.reported_at = sandbox_now(sandbox);
		event_builder_decision(sandbox, &decision, &(struct process){ 0 });
	}
	return sandbox->rules->policy->audit &&
	       !cluster_reserves(&sandbox->bindings->search, &address);
}

void pod_dns_servers(struct sandbox *sandbox, const char *name, struct dns_servers *servers)
{
	const json_t *trusted = json_object_get(json_object_get(sandbox->engine, "cluster"), "dns");
	const json_t *own = json_object_get(sandbox->engine, "nameservers");
	struct pod_servers *room = &sandbox->pod_servers;
	struct dns_servers cluster = { .list = room->cluster }, chosen = { .list = room->chosen };
	bool inside = cluster_has_name(&sandbox->bindings->search, name);
	struct upstream server;

	if (!inside && sandbox->rules->policy->upstream_count)
		return;
	while (read_server(trusted, cluster.count, &server))
		room->cluster[cluster.count++] = server;
	if (cluster.count)
		*servers = cluster;
	for (size_t i = 0; !inside && read_server(own, i, &server); i++) {
		bool foreign = !is_among(servers, &server);

		/* A server that would only stand by for another is left out without an event. */
		if (foreign && !may_ask(sandbox, &server, !chosen.count))
			continue;
		room->chosen[chosen.count++] = server;
		if (foreign)
			chosen.engine = sandbox->subject.id;
	}
	if (chosen.engine)
		*servers = chosen;
}

/* Whoever may allow a Service may also point it, by ExternalName, at a name that another policy
 * denies. */
bool pod_dns_may_follow(void *manager, const struct dns_asker *asker, const char *name,
                        const char *target)
{
	struct sandbox *sandbox = sandbox_by_id(manager, asker->sandbox);

	if (!sandbox)
		return false;

	const struct rule *rule = ruleset_escaped_denial(sandbox->rules->ruleset, name, target,
	                                                 &sandbox->bindings->search);

	if (!rule)
		return true;

	struct explanation why = { { .reason = REASON_DENY_RULE, .quiet = rule->quiet }, rule };

	if (!asker->background)
		event_builder_target(sandbox, name, target, 0, &why, &asker->process);
	return sandbox->rules->policy->audit;
}

const struct search_list *pod_dns_search(void *manager, __u32 id)
{
	const struct sandbox *sandbox = sandbox_by_id(manager, id);

	return sandbox && sandbox_is_pod(sandbox) ? &sandbox->bindings->search : NULL;
}
