#include "sandbox/lookup/container_dns.h"

#include <ctype.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#include "policy/cluster.h"
#include "sandbox/lookup/pod_dns.h"
#include "sandbox/targets/netns_handles.h"
#include "util/cgroup.h"
#include "util/net.h"
#include "util/text.h"

static bool is_address(const json_t *text)
{
	struct address address;

	return json_is_string(text) && address_parse(json_string_value(text), &address);
}

static bool is_name(const json_t *text)
{
	return json_string_length(text) && json_string_length(text) <= NAME_MAX_LENGTH;
}

static bool is_list_of(const json_t *list, bool (*is_item)(const json_t *item))
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!is_item(json_array_get(list, i)))
			return false;
	return json_is_array(list);
}

/* A pod's author would choose the addresses in "hosts", so a pod has none. */
static int check_pod(json_t *engine, struct error *error)
{
	json_t *search = NULL, *nameservers = NULL, *dns = NULL;
	AUTO(search_clear) struct search_list domains = { 0 };
	const char *domain, *namespace;

	if (json_unpack(engine, "{s?o, s?o, s:{s:s, s:s, s?o !} !}", "search", &search,
	                "nameservers", &nameservers, "cluster", "domain", &domain, "namespace",
	                &namespace, "dns", &dns) ||
	    (search && !is_list_of(search, is_name)) ||
	    (nameservers && !is_list_of(nameservers, is_address)) ||
	    (dns && !is_list_of(dns, is_address)) ||
	    !cluster_start_search(&domains, namespace, domain))
		return fail(error, EINVAL,
		            "a pod's \"engine\" is {\"cluster\": {\"domain\": DOMAIN, "
		            "\"namespace\": NAME, \"dns\": [ADDRESS]}, \"search\": [DOMAIN], "
		            "\"nameservers\": [ADDRESS]}");
	return 0;
}

int container_dns_check(json_t *engine, struct error *error)
{
	if (json_object_get(engine, "cluster") || json_object_get(engine, "nameservers"))
		return check_pod(engine, error);

	json_t *hosts = NULL, *search = NULL, *resolver = NULL, *addresses;
	const char *name;
	bool fits = !json_unpack(engine, "{s?o, s?o, s?o !}", "hosts", &hosts, "search", &search,
	                         "resolver", &resolver) &&
	            (!hosts || json_is_object(hosts)) && (!search || is_list_of(search, is_name)) &&
	            (!resolver || is_address(resolver));

	json_object_foreach(hosts, name, addresses)
		fits &= *name && strlen(name) <= NAME_MAX_LENGTH &&
		        is_list_of(addresses, is_address);
	if (!fits)
		return fail(error, EINVAL,
		            "\"engine\" is {\"hosts\": {NAME: [ADDRESS]}, \"search\": [DOMAIN], "
		            "\"resolver\": ADDRESS}");
	return 0;
}

void container_dns_each_host(const struct sandbox *sandbox, dns_host_visitor *visit, void *context)
{
	const json_t *addresses, *text;
	struct address address;
	const char *key;
	size_t i;

	json_object_foreach(json_object_get(sandbox->engine, "hosts"), key, addresses) {
		AUTO_FREE char *name = xstrdup(key);

		for (char *at = name; *at; at++)
			*at = tolower((unsigned char)*at);
		json_array_foreach(addresses, i, text)
			if (address_parse(json_string_value(text) ?: "", &address))
				visit(name, &address, 1, context);
	}
}

const char *container_dns_search(void *manager, __u32 id, size_t index)
{
	const struct sandbox *sandbox = sandbox_by_id(manager, id);

	return sandbox ? json_string_value(
				 json_array_get(json_object_get(sandbox->engine, "search"), index))
	               : NULL;
}

/* 1, 0 or a negative errno. A removed cgroup may have been a sandbox's. */
static int is_sandboxed(const struct sandbox_manager *manager, __u64 cgroup)
{
	AUTO_CLOSE int fd = cgroup_open_by_id(cgroup);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);

	return fd == -ESTALE ? 1 : fd < 0 ? fd : manager->kernel->cgroup_hooks_cover(path);
}

/* Docker listens on a random port of 127.0.0.11. The container could bind that address too, so only
 * a socket from outside every sandbox counts. */
static int find_docker(struct netns_handle *netns, void *context)
{
	const struct address docker = address_from_ipv4(BE32(IPV4(127, 0, 0, 11)));
	struct sandbox *sandbox = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	if (netns == netns_host(sandbox->manager) ||
	    !kernel_of(sandbox)->sockets_can_list(IPPROTO_UDP))
		return 0;

	struct socket_query query = { .protocol = IPPROTO_UDP, .states = 1 << TCP_CLOSE };
	int result = kernel_of(sandbox)->sockets_list(netns->diag, &query, &entries, &count);

	for (size_t i = 0; i < count; i++) {
		if (!address_equal(&entries[i].id.local.address, &docker))
			continue;

		int sandboxed = is_sandboxed(sandbox->manager, entries[i].cgroup);

		result = sandboxed < 0 ? sandboxed : result;
		if (sandboxed)
			continue;
		sandbox->resolver.upstream = (struct upstream){ docker, entries[i].id.local.port };
		sandbox->resolver.netns = netns->cookie;
		return true;
	}
	return result;
}

/* A search visits every thread. If it finds nothing, the next may come after a pause that keeps
 * searches to 5% of the loop's time. */
static void find_resolver(struct sandbox *sandbox)
{
	struct engine_resolver *resolver = &sandbox->resolver;
	const char *given = json_text(sandbox->engine, "resolver");
	__u64 start = sandbox_now(sandbox);

	if (start < resolver->valid_until &&
	    (!resolver->netns || netns_by_cookie(sandbox->manager, resolver->netns)))
		return;
	*resolver = (struct engine_resolver){ 0 };
	if (given && address_parse(given, &resolver->upstream.address))
		resolver->upstream.port = DNS_PORT;
	else if (sandbox->link_count)
		resolver->unknown = netns_each(sandbox, find_docker, sandbox) < 0;
	resolver->valid_until =
		start + (resolver->upstream.port ? SECOND : 20 * (sandbox_now(sandbox) - start));
}

/* Only UDP: the same port over TCP is free for the container to take. */
static int open_socket(void *manager, __u64 cookie, int type)
{
	const struct netns_handle *netns = netns_by_cookie(manager, cookie);

	return netns && type == SOCK_DGRAM
	               ? netns->manager->kernel->netns_socket(netns->fd, AF_INET, type, 0)
	               : -ENETUNREACH;
}

/* An engine's names have private addresses, so no other name could use its answer. */
static bool may_be_private(const struct sandbox *sandbox, const char *name)
{
	struct name_classes classes = ruleset_classify_at(sandbox->rules->ruleset, name,
	                                                  &sandbox->bindings->search, NULL);
	bool may = classes.private && classes.private->allows;

	free(classes.all);
	free(classes.private);
	return may || !strchr(name, '.');
}

void container_dns_servers(void *manager, __u32 id, const char *name, struct dns_servers *servers)
{
	struct sandbox *sandbox = sandbox_by_id(manager, id);

	if (sandbox && sandbox_is_pod(sandbox)) {
		pod_dns_servers(sandbox, name, servers);
		return;
	}
	/* A job's containers ask Docker's resolver themselves. */
	if (!sandbox || sandbox->job || (!sandbox->link_count && !sandbox->engine) ||
	    !may_be_private(sandbox, name))
		return;
	find_resolver(sandbox);

	const struct engine_resolver *resolver = &sandbox->resolver;

	/* With no server the look-up fails. The host's upstream would deny that the name exists. */
	if (resolver->unknown)
		*servers = (struct dns_servers){ .engine = id };
	if (resolver->upstream.port)
		*servers =
			(struct dns_servers){ .list = &resolver->upstream,
			                      .count = 1,
			                      .engine = resolver->netns ?: id,
			                      .open_socket = resolver->netns ? open_socket : NULL,
			                      .context = manager };
}
