#include "sandbox/lookup/lookups.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "dns/answer.h"
#include "dns/files.h"
#include "events/event_bus.h"
#include "policy/stand_in.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/core/commit.h"
#include "sandbox/core/worklist.h"
#include "sandbox/lookup/container_dns.h"
#include "sandbox/lookup/pod_dns.h"
#include "sandbox/lookup/proxies.h"
#include "sandbox/lookup/quota.h"
#include "shared/address.h"
#include "shared/gate.h"
#include "util/text.h"

/* A binding lasts a little longer than it must, so that most answers need not renew it. */
#define SLACK_SHARE 16

/* A restart of the resolver process is a problem for this long, and is logged at most this often.
 */
#define FAILURE_TIME (60 * SECOND)

struct lookups {
	const struct dns_backend *backend;
	struct dns_service *service;
	__u64 min_ttl;
	char *failure; /* why the resolver process last ended */
	__u64 failed_at, next_notice;
};

static struct explanation explain_name(const struct sandbox *sandbox, const char *name)
{
	struct explanation explanation = { 0 };
	__u64 now = sandbox_now(sandbox);

	if (gate_shut(sandbox->slot, sandbox->slot->word, now, &explanation.verdict))
		return explanation;
	return ruleset_explain_searched(sandbox->rules->ruleset, name, &sandbox->bindings->search,
	                                now);
}

/* A connection that presents no name is taken to be for the name that its address stands for, so
 * two names of one sandbox never share a stand-in. */
static struct address choose_stand_in(const struct sandbox *sandbox, const char *name)
{
	const struct bindings *bindings = sandbox->bindings;
	struct address chosen = { 0 };
	__u64 hash = names_hash(&sandbox->manager->tables, name);

	for (unsigned choice = 0; choice < STAND_IN_CHOICES; choice++) {
		struct address address = stand_in_address(name, choice);

		if (bindings_find(bindings, &address, hash))
			return address;
		if (!address_is_ipv4(&chosen) && !bindings_at(bindings, &address))
			chosen = address;
	}
	return chosen;
}

/* In ask mode, only the lack of a rule stands in the name's way. */
static bool may_ask(const struct sandbox *sandbox, const char *name, const struct verdict *verdict)
{
	return !verdict->until &&
	       (verdict->reason == REASON_NAME || verdict->reason == REASON_EXPIRED) &&
	       stand_in_suits_asking(sandbox->rules->ruleset, name, &sandbox->bindings->search);
}

static struct dns_name_policy terms(void *manager, __u32 id, const char *name)
{
	const struct sandbox *sandbox = sandbox_by_id(manager, id);

	if (id == PROXIES_ASKER && proxies_are_asking(manager, name))
		return (struct dns_name_policy){ .access = DNS_ALLOWED };
	if (!sandbox)
		return (struct dns_name_policy){ .access = DNS_GONE };

	const struct policy *policy = sandbox->rules->policy;
	struct verdict verdict = explain_name(sandbox, name).verdict;
	enum dns_access refusal =
		verdict_blocks(&verdict, sandbox->slot->word) ? DNS_DENIED : DNS_AUDITED;
	bool asks = may_ask(sandbox, name, &verdict);
	struct address stand_in = { 0 };

	if (asks || stand_in_suits(sandbox->rules->ruleset, name, &sandbox->bindings->search))
		stand_in = choose_stand_in(sandbox, name);
	if (asks && address_is_ipv4(&stand_in))
		refusal = DNS_HELD;
	return (struct dns_name_policy){ .access = verdict.until ? DNS_ALLOWED : refusal,
		                         .locality = ruleset_locality(sandbox->rules->ruleset, name,
		                                                      &sandbox->bindings->search,
		                                                      sandbox_now(sandbox)),
		                         .unfiltered = policy->audit,
		                         .stand_in = stand_in,
		                         .upstreams = policy->upstreams,
		                         .upstream_count = policy->upstream_count };
}

static void engine_servers(void *context, __u32 id, const char *name, struct dns_servers *servers)
{
	struct sandbox_manager *manager = context;
	const struct sandbox *sandbox = sandbox_by_id(manager, id);

	container_dns_servers(manager, id, name, servers);
	/* What a pod's own server said must not long outlive the rule that allowed the server. */
	if (sandbox && sandbox_is_pod(sandbox) && servers->engine)
		servers->max_ttl = MIN(manager->lookups->min_ttl / SECOND, DNS_MAX_TTL) ?: 1;
}

static void denied(void *manager, const struct dns_asker *asker, const char *name, bool noise)
{
	struct sandbox *sandbox = sandbox_by_id(manager, asker->sandbox);

	if (!sandbox || asker->background)
		return;

	struct explanation explanation = explain_name(sandbox, name);

	/* The report may have been held back across a reload. */
	if (explanation.verdict.until)
		explanation = (struct explanation){ .verdict.reason = REASON_NAME };
	explanation.verdict.quiet |= noise;
	event_builder_lookup(sandbox, name, NULL, &explanation, &asker->process);
}

static void withheld(void *manager, const struct dns_asker *asker, const char *asked,
                     const char *target, __u32 service, bool noise)
{
	struct sandbox *sandbox = sandbox_by_id(manager, asker->sandbox);

	if (!sandbox)
		return;

	struct explanation explanation = explain_name(sandbox, target);

	explanation.verdict.quiet |= noise;
	if (sandbox->rules->policy->ask && !explanation.verdict.until && !strcmp(asked, target))
		event_builder_lookup(sandbox, target, NULL, &explanation, &asker->process);
	else
		event_builder_target(sandbox, asked, target, service, &explanation,
		                     &asker->process);
}

static void shortened(void *manager, const struct dns_asker *asker, const char *name)
{
	struct sandbox *sandbox = sandbox_by_id(manager, asker->sandbox);

	if (!sandbox || asker->background || sandbox_is_recent(sandbox, sandbox->shortened_at))
		return;
	sandbox->shortened_at = sandbox_now(sandbox);
	sandbox_notice(sandbox, "answer-shortened", NULL,
	               "the answer for %s has more records than fit, so some were left out", name);
}

/* True unless some rule opens the guard for the address, on whichever port. Then `why` says what
 * keeps it closed. */
static bool stays_guarded(const struct rules *rules, const struct bindings *bindings,
                          const char *name, const struct address *address, struct explanation *why)
{
	struct destination to = { .name = name,
		                  .search = &bindings->search,
		                  .address = address,
		                  .own_address =
		                          rules->tables->kernel->own_addresses_have(address) };

	if (ruleset_keeps_address(rules->ruleset, to, rules->tables->now(), why))
		return false;

	/* In audit and ask mode, an unlisted name has a stand-in too. It is no private address. */
	return why->verdict.reason == REASON_DENY_RULE ||
	       !(rules->policy->proxy || rules->policy->ask) || !stand_in_is_of(name, address);
}

static int open_address(struct sandbox *sandbox, const char *name, const struct address *address,
                        __u64 life)
{
	struct bindings *bindings = sandbox->bindings;
	struct binding *binding =
		bindings_find(bindings, address, names_hash(&sandbox->manager->tables, name));
	__u64 now = sandbox_now(sandbox);

	if (binding && binding->expires >= now + life &&
	    binding == LIST_FIRST(&binding->at->names)) {
		bindings_touch(bindings, binding, now);
		return 0;
	}
	return (binding ? 0 : quota_make_room(sandbox))
	               ?: bindings_add(bindings, name, address, now + life + life / SLACK_SHARE);
}

/* The name has not left the host. It is logged quietly, since a connection may yet be approved. */
static void log_if_held(struct sandbox *sandbox, const struct dns_asker *asker, const char *name)
{
	if (!sandbox->rules->policy->ask || asker->background)
		return;

	struct explanation explanation = explain_name(sandbox, name);

	explanation.verdict.quiet = true;
	if (!explanation.verdict.until)
		event_builder_lookup(sandbox, name, NULL, &explanation, &asker->process);
}

static int resolved(void *manager, const struct dns_asker *asker, const char *name,
                    struct address *addresses, size_t *count, __u32 ttl)
{
	struct sandbox *sandbox = sandbox_by_id(manager, asker->sandbox);
	size_t kept = 0;

	if (asker->sandbox == PROXIES_ASKER) {
		proxies_note_answer(manager, name, addresses, *count, ttl);
		return 0;
	}
	if (!sandbox)
		return -ENOENT;

	__u64 min_ttl = sandbox->manager->lookups->min_ttl;
	__u64 life = ttl * SECOND > min_ttl ? ttl * SECOND : min_ttl;

	log_if_held(sandbox, asker, name);
	for (size_t i = 0; i < *count; i++) {
		struct address address = address_canonical(&addresses[i]);
		struct explanation why;

		if (stays_guarded(sandbox->rules, sandbox->bindings, name, &address, &why)) {
			if (!asker->background)
				event_builder_lookup(sandbox, name, &address, &why,
				                     &asker->process);
			if (!sandbox->rules->policy->audit)
				continue;
		}

		int result = open_address(sandbox, name, &address, life);

		if (result)
			return result;
		addresses[kept++] = addresses[i];
	}
	*count = kept;
	return 0;
}

/* A grant, or a document that expires, ends with no change of the epoch. So each rule that has
 * ended counts as a change. */
static __u64 generation(void *manager, __u32 id)
{
	const struct sandbox *sandbox = sandbox_by_id(manager, id);
	struct verdict verdict;

	if (!sandbox ||
	    gate_shut(sandbox->slot, sandbox->slot->word, sandbox_now(sandbox), &verdict))
		return 0;

	__u64 now = sandbox_now(sandbox);
	__u32 changes = sandbox->bindings->changes;

	for (size_t i = 0; i < sandbox->rules->timed_count; i++)
		changes += sandbox->rules->timed[i]->until <= now;
	return (__u64)sandbox->bindings->epoch << 32 | changes;
}

static void forwarded(void *manager, __u32 id, size_t size)
{
	struct sandbox *sandbox = sandbox_by_id(manager, id);

	if (sandbox && !budget_charge(sandbox->slot, size))
		worklist_add(sandbox, WAITING_FLUSH);
}

static void dropped(void *manager, const struct dns_asker *asker)
{
	struct sandbox *sandbox = sandbox_by_id(manager, asker->sandbox);

	if (sandbox && !asker->background)
		overload_drop_lookup(sandbox);
}

struct hosts_import {
	const struct rules *rules;
	struct bindings *bindings;
	size_t left; /* so that a long hosts file leaves room for look-ups */
	bool dry_run;
	__u64 digest; /* of the names and addresses that concern the sandbox */
};

static int import_address(struct hosts_import *import, const char *name,
                          const struct address *address)
{
	int result = import->dry_run ? 0 : bindings_add(import->bindings, name, address, FOREVER);
	__u64 parts[] = { import->digest, hash_bytes(name, strlen(name)), address->halves[0],
		          address->halves[1] };

	if (!result)
		import->digest = hash_bytes(parts, sizeof(parts));
	return result;
}

static void add_host(const char *name, const struct address *addresses, size_t count, void *context)
{
	struct hosts_import *import = context;
	const struct rules *rules = import->rules;

	if (!rules->policy->audit &&
	    !ruleset_explain_searched(rules->ruleset, name, &import->bindings->search,
	                              rules->tables->now())
	             .verdict.until)
		return;
	for (size_t i = 0; i < count && import->left; i++) {
		struct address address = address_canonical(&addresses[i]);
		struct explanation why;

		/* A guarded address is bound too: it opens nothing, and events get its name. */
		if (address_is_unspecified(&address) ||
		    (address_is_loopback(&address) &&
		     stays_guarded(rules, import->bindings, name, &address, &why)))
			continue;
		if (!import_address(import, name, &address))
			import->left--;
	}
}

/* The class of the proxy's name closes each address that it is bound to. */
static int import_proxy(const struct sandbox *sandbox, struct hosts_import *import)
{
	const struct policy *policy = import->rules->policy;
	const struct address *addresses = NULL;
	size_t count = proxies_follow(sandbox, policy, &addresses);
	int result = 0;

	for (size_t i = 0; !result && i < count; i++) {
		struct address address = address_canonical(&addresses[i]);

		result = import_address(import, policy->proxy->host.text, &address);
	}
	return result;
}

static int import_hosts(const struct sandbox *sandbox, const struct rules *rules,
                        struct bindings *bindings, bool dry_run, __u64 *digest)
{
	const struct lookups *lookups = sandbox->manager->lookups;
	struct hosts_import import = { rules, bindings, SANDBOX_MAX_BINDINGS / 2, dry_run, 0 };
	int result = import_proxy(sandbox, &import);

	container_dns_each_host(sandbox, add_host, &import);
	if (!sandbox_is_pod(sandbox))
		lookups->backend->each_host(lookups->service, add_host, &import);
	*digest = import.digest;
	return result;
}

int lookups_bind_hosts(const struct sandbox *sandbox, const struct rules *rules,
                       struct bindings *bindings)
{
	return import_hosts(sandbox, rules, bindings, false, &bindings->hosts_digest);
}

void lookups_check_hosts(struct sandbox *sandbox)
{
	AUTO(search_clear) struct search_list search = sandbox_search_list(sandbox);
	struct bindings *bindings = sandbox->bindings;
	struct error error;
	__u64 digest;

	if (search_equal(&search, &bindings->search) &&
	    !import_hosts(sandbox, sandbox->rules, bindings, true, &digest) &&
	    digest == bindings->hosts_digest)
		return;
	if (sandbox_commit(sandbox, sandbox->rules, sandbox->source, lookups_bind_hosts, &error))
		complain("%s keeps the old hosts file, search list and proxy address: %s",
		         sandbox->subject.name, error.text);
}

static void hosts_changed(void *manager)
{
	proxies_refresh_all(manager);
	worklist_add_all(manager, DUE_HOSTS_CHECK);
}

static bool search_read(void *context, char *const *domains, size_t count)
{
	struct sandbox_manager *manager = context;
	AUTO(search_clear) struct search_list old = manager->search;

	manager->search = (struct search_list){ 0 };
	search_add_host_domains(&manager->search, domains, count);
	return !search_equal(&old, &manager->search);
}

static void restarted(void *context, const char *why)
{
	struct sandbox_manager *manager = context;
	struct lookups *lookups = manager->lookups;

	manager->statistics.resolver_restarts++;
	free(lookups->failure);
	lookups->failure = text_printable(why);
	lookups->failed_at = manager->now();
	if (lookups->failed_at < lookups->next_notice)
		return;
	lookups->next_notice = lookups->failed_at + FAILURE_TIME;

	AUTO_FREE char *message =
		xasprintf("the resolver process ended, and is started again: %s", lookups->failure);

	complain("%s", message);
	event_bus_publish(0, event_of_notice(NULL, "resolver-restarted", message));
}

const char *lookups_recent_failure(const struct sandbox_manager *manager)
{
	const struct lookups *lookups = manager->lookups;

	return manager->now() - lookups->failed_at < FAILURE_TIME ? lookups->failure : NULL;
}

int lookups_start(struct sandbox_manager *manager, const struct dns_backend *backend, __u64 min_ttl,
                  struct error *error)
{
	static const struct dns_files files = { DNS_RESOLV_CONF, "/etc/hosts" };
	struct lookups *lookups = manager->lookups = xalloc(sizeof(*lookups));
	struct dns_gate gate = { .terms = terms,
		                 .denied = denied,
		                 .withheld = withheld,
		                 .may_follow = pod_dns_may_follow,
		                 .shortened = shortened,
		                 .resolved = resolved,
		                 .generation = generation,
		                 .forwarded = forwarded,
		                 .dropped = dropped,
		                 .hosts_changed = hosts_changed,
		                 .search_read = search_read,
		                 .restarted = restarted,
		                 .engine_servers = engine_servers,
		                 .engine_search = container_dns_search,
		                 .pod_search = pod_dns_search,
		                 .context = manager };

	*lookups = (struct lookups){ .backend = backend, .min_ttl = min_ttl };

	int result = backend->start(manager->loop, &gate, &files, &lookups->service, error);

	proxies_use_service(manager, backend, lookups->service);
	return result;
}

void lookups_stop(struct sandbox_manager *manager)
{
	if (manager->lookups && manager->lookups->service)
		manager->lookups->backend->stop(manager->lookups->service);
	if (manager->lookups)
		free(manager->lookups->failure);
	free(TAKE(manager->lookups));
	search_clear(&manager->search);
}

void lookups_datagram(struct sandbox_manager *manager, const struct dns_asker *asker,
                      const __u8 *query, size_t size, dns_reply *reply, void *context)
{
	manager->lookups->backend->datagram(manager->lookups->service, asker, query, size, reply,
	                                    context);
}

void lookups_stream(struct sandbox_manager *manager, const struct dns_asker *asker, int fd)
{
	manager->lookups->backend->stream(manager->lookups->service, asker, fd);
}

void lookups_forget(const struct sandbox *sandbox)
{
	const struct lookups *lookups = sandbox->manager->lookups;

	lookups->backend->forget(lookups->service, sandbox->subject.id);
	proxies_forget(sandbox);
}

bool lookups_is_reading(const struct sandbox *sandbox)
{
	const struct lookups *lookups = sandbox->manager->lookups;

	return lookups->backend->is_reading(lookups->service, sandbox->subject.id);
}

bool lookups_drain(struct sandbox_manager *manager)
{
	return manager->lookups->backend->drain(manager->lookups->service);
}
