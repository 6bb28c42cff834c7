#include "sandbox/lookup/proxies.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "dns/query.h"
#include "sandbox/core/worklist.h"
#include "shared/address.h"

/* The least time between two look-ups of one proxy, whatever its TTL, and after a failure. */
#define MIN_PAUSE (5 * SECOND)

/* After this, no further form of a short name is tried. */
#define TIME_LIMIT (5 * SECOND)

struct address_list {
	struct address *items;
	size_t count;
};

struct waiter {
	const struct proxy *proxy;
	proxies_done *done;
	void *context;
};

/* Tries the forms of a name in turn, each for A and AAAA at once. */
struct lookup {
	char **forms;
	size_t form_count, current;
	__u64 deadline;
	int pending;
	bool unanswered[2]; /* for the current form, by address_is_ipv4() */
	bool failed;        /* a query for some form went unanswered */
	struct address_list found;
	__u32 ttl;
};

struct known_proxy {
	struct sandbox_manager *manager;
	char *name;
	struct address_list addresses; /* the last good ones */
	__u64 fresh_until;
	bool unanswered;       /* some query of the last look-up got no answer */
	struct lookup *lookup; /* or NULL */
	struct table users;    /* the ids of the sandboxes that named it. Some may no longer */
	struct waiter *waiters;
	size_t waiter_count;
};

struct proxies {
	const struct dns_backend *backend;
	struct dns_service *service;
	struct table by_name;
	struct event *settle;
	bool stopping;
};

static const struct address *loopback(size_t *count)
{
	static struct address both[2];

	both[0] = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	both[1].words[3] = BE32(1);
	*count = ARRAY_SIZE(both);
	return both;
}

/* The list is kept in order, so that a server which rotates its records changes nothing. */
static void add_address(struct address_list *list, const struct address *address)
{
	struct address canonical = address_canonical(address);
	size_t at = 0;

	if (address_is_unspecified(&canonical) || address_is_metadata(&canonical))
		return;
	for (; at < list->count; at++) {
		int order = address_is_ipv4(address) - address_is_ipv4(&list->items[at])
		                    ?: memcmp(&list->items[at], address, sizeof(*address));

		if (!order)
			return;
		if (order > 0)
			break;
	}
	APPEND(list->items, list->count);
	memmove(&list->items[at + 1], &list->items[at], (list->count - 1 - at) * sizeof(*address));
	list->items[at] = *address;
}

static bool are_equal(const struct address_list *one, const struct address_list *other)
{
	return one->count == other->count &&
	       (!one->count || !memcmp(one->items, other->items, one->count * sizeof(*one->items)));
}

static bool has_name(const struct policy *policy)
{
	return policy->proxy && policy->proxy->host.kind == HOST_NAME;
}

/* The sandbox, if its policy still names the proxy. */
static struct sandbox *user_of(const struct known_proxy *known, const __u32 *id)
{
	struct sandbox *sandbox = sandbox_by_id(known->manager, *id);
	const struct policy *policy = sandbox && sandbox->rules ? sandbox->rules->policy : NULL;

	return policy && has_name(policy) && !strcmp(policy->proxy->host.text, known->name)
	               ? sandbox
	               : NULL;
}

/* Wakes the waiters and drops the proxies that no policy names, from the loop: neither may happen
 * inside a commit, or inside a call from the DNS service. */
static void settle_later(const struct sandbox_manager *manager)
{
	if (manager->proxies->by_name.count)
		event_active(manager->proxies->settle, 0, 0);
}

/* Waiting */

static int fail_for(const struct proxy *proxy, int code, const char *cause, struct error *error)
{
	return fail(error, code, "%s: cannot resolve the proxy %s: %s", proxy->origin ?: "proxy",
	            proxy->host.text, cause);
}

static const char *cause_of(const struct known_proxy *known)
{
	if (known->unanswered)
		return "no name server gave an answer; check the host's /etc/resolv.conf, or give "
		       "the "
		       "proxy's address";
	return "it has no usable address; check its spelling, or give the proxy's address";
}

static void wake_waiters(struct known_proxy *known, int code, const char *cause)
{
	AUTO_FREE struct waiter *waiters = TAKE(known->waiters);
	size_t count = known->waiter_count;

	known->waiter_count = 0;
	for (size_t i = 0; i < count; i++) {
		struct error error = { "" };

		waiters[i].done(code ? fail_for(waiters[i].proxy, code, cause, &error) : 0, &error,
		                waiters[i].context);
	}
}

/* Looking up */

static void set_addresses(struct known_proxy *known, struct address_list *found)
{
	const __u32 *id;

	if (!found->count || are_equal(found, &known->addresses))
		return;
	free(known->addresses.items);
	known->addresses = *found;
	*found = (struct address_list){ 0 };
	table_foreach(&known->users, id) {
		struct sandbox *sandbox = user_of(known, id);

		if (sandbox && !sandbox->ending)
			worklist_add(sandbox, DUE_HOSTS_CHECK);
	}
}

static void end_lookup(struct known_proxy *known)
{
	AUTO_FREE struct lookup *lookup = TAKE(known->lookup);
	__u64 life = lookup->found.count && !lookup->failed ? lookup->ttl * SECOND : 0;

	for (size_t i = 0; i < known->addresses.count; i++)
		if (lookup->unanswered[address_is_ipv4(&known->addresses.items[i])])
			add_address(&lookup->found, &known->addresses.items[i]);
	known->fresh_until = known->manager->now() + MAX(life, MIN_PAUSE);
	set_addresses(known, &lookup->found);
	free(lookup->found.items);
	for (size_t i = 0; i < lookup->form_count; i++)
		free(lookup->forms[i]);
	free(lookup->forms);

	known->unanswered = lookup->failed;
	settle_later(known->manager);
}

static void ask(struct known_proxy *known);

static void on_reply(struct known_proxy *known, bool ipv4, const __u8 *message, size_t size)
{
	struct lookup *lookup = known->lookup;
	int rcode = size < NS_HFIXEDSZ ? ns_r_servfail : message[3] & DNS_RCODE;

	lookup->unanswered[ipv4] = rcode != ns_r_noerror && rcode != ns_r_nxdomain;
	lookup->failed |= lookup->unanswered[ipv4];
	if (--lookup->pending)
		return;
	if (lookup->found.count || lookup->current + 1 == lookup->form_count ||
	    known->manager->now() >= lookup->deadline || known->manager->proxies->stopping) {
		end_lookup(known);
		return;
	}
	lookup->current++;
	ask(known);
}

static void on_ipv4_reply(const __u8 *message, size_t size, void *known)
{
	on_reply(known, true, message, size);
}

static void on_ipv6_reply(const __u8 *message, size_t size, void *known)
{
	on_reply(known, false, message, size);
}

static void send_query(struct known_proxy *known, __u16 type, dns_reply *reply)
{
	static const struct dns_asker asker = { .sandbox = PROXIES_ASKER, .background = true };
	const struct proxies *proxies = known->manager->proxies;
	__u8 query[DNS_QUERY_MAX];
	struct dns_name name;

	if (dns_name_parse(known->lookup->forms[known->lookup->current], &name))
		proxies->backend->datagram(proxies->service, &asker, query,
		                           dns_query_write(query, 0, &name, type), reply, known);
	else
		reply(NULL, 0, known);
}

static void ask(struct known_proxy *known)
{
	known->lookup->pending = 2;
	send_query(known, ns_t_a, on_ipv4_reply);
	send_query(known, ns_t_aaaa, on_ipv6_reply);
}

/* In libc's order. */
static void list_forms(struct lookup *lookup, const char *name, const struct search_list *search)
{
	if (strchr(name, '.'))
		*APPEND(lookup->forms, lookup->form_count) = xstrdup(name);
	for (size_t i = 0; i < search->count; i++) {
		char *full = search_expand(search, i, name);

		if (full)
			*APPEND(lookup->forms, lookup->form_count) = full;
	}
	if (!strchr(name, '.'))
		*APPEND(lookup->forms, lookup->form_count) = xstrdup(name);
}

static void match_host(const char *name, const struct address *addresses, size_t count,
                       void *context)
{
	struct known_proxy *known = context;

	for (size_t i = 0; i < count && !strcmp(name, known->name); i++)
		add_address(&known->lookup->found, &addresses[i]);
}

static void refresh(struct known_proxy *known)
{
	struct sandbox_manager *manager = known->manager;

	if (known->lookup || manager->proxies->stopping)
		return;

	struct lookup *lookup = known->lookup = xalloc(sizeof(*lookup));

	lookup->ttl = UINT32_MAX;
	lookup->deadline = manager->now() + TIME_LIMIT;
	manager->proxies->backend->each_host(manager->proxies->service, match_host, known);
	if (!lookup->found.count && name_is_localhost(known->name)) {
		size_t count;
		const struct address *both = loopback(&count);

		match_host(known->name, both, count, known);
	}
	/* A change of the hosts file is announced, so these never go stale. */
	if (lookup->found.count) {
		end_lookup(known);
		return;
	}
	list_forms(lookup, known->name, &manager->search);
	ask(known);
}

static bool is_asking(const struct known_proxy *known, const char *name)
{
	const struct lookup *lookup = known->lookup;

	return lookup && lookup->pending && !strcmp(lookup->forms[lookup->current], name);
}

bool proxies_are_asking(const struct sandbox_manager *manager, const char *name)
{
	const struct known_proxy *known;

	table_foreach(&manager->proxies->by_name, known)
		if (is_asking(known, name))
			return true;
	return false;
}

void proxies_note_answer(struct sandbox_manager *manager, const char *name,
                         const struct address *addresses, size_t count, __u32 ttl)
{
	struct known_proxy *known;

	table_foreach(&manager->proxies->by_name, known) {
		if (!is_asking(known, name))
			continue;
		for (size_t i = 0; i < count; i++)
			add_address(&known->lookup->found, &addresses[i]);
		known->lookup->ttl = MIN(known->lookup->ttl, ttl);
	}
}

/* The cache */

static struct known_proxy *find_or_add(struct sandbox_manager *manager, const char *name)
{
	struct known_proxy *known = table_get(&manager->proxies->by_name, name, strlen(name));

	if (known)
		return known;
	known = xalloc(sizeof(*known));
	known->manager = manager;
	known->name = xstrdup(name);
	table_put(&manager->proxies->by_name, name, strlen(name), known);
	return known;
}

static void free_known(void *value)
{
	struct known_proxy *known = value;

	table_clear(&known->users, free);
	free(known->addresses.items);
	free(known->name);
	free(known);
}

static size_t use(struct known_proxy *known, const struct address **addresses)
{
	if (known->manager->now() >= known->fresh_until)
		refresh(known);
	*addresses = known->addresses.items;
	return known->addresses.count;
}

size_t proxies_addresses(struct sandbox_manager *manager, const struct proxy *proxy,
                         const struct address **addresses)
{
	size_t count = 1;

	if (proxy->host.kind == HOST_NAME)
		return use(find_or_add(manager, proxy->host.text), addresses);
	*addresses = proxy->host.kind == HOST_LOCALHOST ? loopback(&count) : &proxy->host.address;
	return count;
}

void proxies_resolve(struct sandbox_manager *manager, const struct policy *policy,
                     proxies_done *done, void *context)
{
	struct known_proxy *known =
		has_name(policy) ? find_or_add(manager, policy->proxy->host.text) : NULL;

	if (!known || known->addresses.count) {
		done(0, &(struct error){ "" }, context);
		return;
	}
	*APPEND(known->waiters, known->waiter_count) =
		(struct waiter){ policy->proxy, done, context };
	if (manager->proxies->stopping)
		wake_waiters(known, ESHUTDOWN, "the daemon is stopping; try again");
	else
		refresh(known);
}

/* An adopted sandbox's bindings hold the last addresses that the earlier daemon found. */
static void inherit(struct known_proxy *known, const struct bindings *bindings)
{
	const struct binding *binding;

	TAILQ_FOREACH(binding, &bindings->by_age, by_age)
		if (binding->expires == FOREVER && !strcmp(binding->name->text, known->name))
			add_address(&known->addresses, &binding->at->address);
}

size_t proxies_follow(const struct sandbox *sandbox, const struct policy *policy,
                      const struct address **addresses)
{
	__u32 id = sandbox->subject.id;

	settle_later(sandbox->manager);
	if (!has_name(policy))
		return 0;

	struct known_proxy *known = find_or_add(sandbox->manager, policy->proxy->host.text);

	if (!known->addresses.count)
		inherit(known, sandbox->bindings);
	free(table_put(&known->users, &id, sizeof(id), xmemdup(&id, sizeof(id))));
	return use(known, addresses);
}

/* It stops at the first user that it finds, so it does not visit every sandbox. */
static bool has_user(struct known_proxy *known)
{
	const __u32 *id;

	table_foreach(&known->users, id) {
		if (user_of(known, id))
			return true;
		free(table_remove(&known->users, id, sizeof(*id)));
	}
	return false;
}

/* Whoever is woken may add a proxy, so waking goes over a copy of the table. */
static struct known_proxy **list_all(const struct proxies *proxies, size_t *count)
{
	struct known_proxy **all = NULL, *known;

	*count = 0;
	table_foreach(&proxies->by_name, known)
		*APPEND(all, *count) = known;
	return all;
}

static void on_settle(evutil_socket_t fd, short what, void *context)
{
	struct proxies *proxies = context;
	size_t count;
	AUTO_FREE struct known_proxy **all = list_all(proxies, &count);

	(void)fd, (void)what;
	for (size_t i = 0; i < count; i++) {
		struct known_proxy *known = all[i];

		if (!known->lookup)
			wake_waiters(known, known->addresses.count ? 0 : EINVAL, cause_of(known));
		if (!has_user(known) && !known->lookup && !known->waiter_count)
			free_known(
				table_remove(&proxies->by_name, known->name, strlen(known->name)));
	}
}

void proxies_forget(const struct sandbox *sandbox)
{
	struct known_proxy *known;

	table_foreach(&sandbox->manager->proxies->by_name, known)
		free(table_remove(&known->users, &sandbox->subject.id, sizeof(__u32)));
	settle_later(sandbox->manager);
}

void proxies_refresh_all(struct sandbox_manager *manager)
{
	struct known_proxy *known;

	table_foreach(&manager->proxies->by_name, known)
		refresh(known);
}

void proxies_stop_waiting(struct sandbox_manager *manager)
{
	size_t count;
	AUTO_FREE struct known_proxy **all = list_all(manager->proxies, &count);

	manager->proxies->stopping = true;
	for (size_t i = 0; i < count; i++)
		wake_waiters(all[i], ESHUTDOWN, "the daemon is stopping; try again");
}

void proxies_start(struct sandbox_manager *manager)
{
	manager->proxies = xalloc(sizeof(*manager->proxies));
	manager->proxies->settle = event_new(manager->loop, -1, 0, on_settle, manager->proxies);
}

void proxies_use_service(struct sandbox_manager *manager, const struct dns_backend *backend,
                         struct dns_service *service)
{
	manager->proxies->backend = backend;
	manager->proxies->service = service;
}

void proxies_stop(struct sandbox_manager *manager)
{
	event_free(manager->proxies->settle);
	table_clear(&manager->proxies->by_name, free_known);
	free(TAKE(manager->proxies));
}
