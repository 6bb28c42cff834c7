#include "policy/routes.h"

#include <string.h>
#include <sys/param.h>

#include "policy/cluster.h"
#include "policy/compiled.h"
#include "policy/name.h"
#include "policy/ports.h"
#include "policy/secret.h"
#include "shared/address.h"

#define TCP_FIRST SERVICE(PROTO_TCP, 0)
#define TCP_LAST SERVICE(PROTO_TCP, PORT_MAX)

/* Spans to lay over a name's classes, and what its rules say of the proxy. */
struct overlay {
	const struct proxy *proxy;
	struct span *spans;
	size_t count;
	bool portless; /* some rule or secret that decrypts names no port */
	bool private, is_proxy;
};

struct rule_list {
	const struct rule **rules;
	size_t count;
	__u32 service;
	bool may_allow; /* the rules at hand can open the destination */
	bool guarded;
};

bool policy_decrypts(const struct policy *policy)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].item_count)
			return true;
	return policy->secret_count;
}

static void add_host(json_t *hosts, json_t *seen, const struct rule *rule)
{
	AUTO_FREE char *entry = rule_destination(rule);

	if (!json_object_get(seen, entry))
		json_array_append_new(hosts, json_string(entry));
	json_object_set_new(seen, entry, json_true());
}

json_t *policy_decrypted_hosts(const struct policy *policy)
{
	AUTO_JSON json_t *seen = json_object();
	json_t *hosts = json_array();

	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].item_count)
			add_host(hosts, seen, &policy->rules[i]);
	for (size_t i = 0; i < policy->secret_count; i++)
		for (size_t j = 0; j < policy->secrets[i].to_count; j++)
			add_host(hosts, seen, &policy->secrets[i].to[j]);
	return hosts;
}

bool secret_is_for(const struct secret *secret, const char *name, __u32 service)
{
	for (size_t i = 0; i < secret->to_count; i++) {
		const struct rule *to = &secret->to[i];

		if ((to->portless ? SERVICE_PROTO(service) == PROTO_TCP
		                  : rule_covers(to, service)) &&
		    secret_host_matches(to, name))
			return true;
	}
	return false;
}

/* Adds the TCP part of the range. */
static void add_route(struct overlay *overlay, __u32 first, __u32 last, enum route_flag route)
{
	_Static_assert(TCP_FIRST == 0, "no service comes before those of TCP");
	if (first <= TCP_LAST)
		*APPEND(overlay->spans, overlay->count) = (struct span){
			.first = first, .last = MIN(last, TCP_LAST), .routes = route
		};
}

static void add_decrypted(struct overlay *overlay, const struct rule *rule)
{
	overlay->portless |= rule->portless;
	for (size_t i = 0; !rule->portless && i < rule->range_count; i++)
		add_route(overlay, rule->ranges[i].first, rule->ranges[i].last, ROUTE_DECRYPT);
}

static void survey_group(void *value, void *context)
{
	const struct group *group = value;
	struct overlay *overlay = context;

	for (size_t i = 0; i < group->rule_count; i++) {
		const struct rule *rule = group->rules[i];

		if (rule->item_count)
			add_decrypted(overlay, rule);
		overlay->private |= rule->private;
		overlay->is_proxy |= overlay->proxy && rule_denies_connections(rule) &&
		                     !strcmp(rule->host.text, overlay->proxy->host.text);
	}
}

static void survey_secrets(struct overlay *overlay, const struct policy *policy, const char *name)
{
	for (size_t i = 0; name && i < policy->secret_count; i++)
		for (size_t j = 0; j < policy->secrets[i].to_count; j++)
			if (secret_host_matches(&policy->secrets[i].to[j], name))
				add_decrypted(overlay, &policy->secrets[i].to[j]);
}

static void add_web_ports(struct overlay *overlay, const struct class *all)
{
	add_route(overlay, SERVICE(PROTO_TCP, 80), SERVICE(PROTO_TCP, 80), ROUTE_DECRYPT);
	add_route(overlay, SERVICE(PROTO_TCP, 443), SERVICE(PROTO_TCP, 443), ROUTE_DECRYPT);
	for (size_t i = 0; all && i < all->count; i++)
		if (all->spans[i].until[CHECK_TLS] || all->spans[i].until[CHECK_HTTP])
			add_route(overlay, all->spans[i].first, all->spans[i].last, ROUTE_DECRYPT);
}

static bool is_remote(const struct ruleset *ruleset, const struct destination *to)
{
	if (name_is_localhost(to->name) || name_is_this_host(to->name, to->search) ||
	    name_extends_local(to->name, to->search) || cluster_has_name(to->search, to->name))
		return false;
	if (!to->address)
		return true;

	struct address address = address_canonical(to->address);

	return !guard_length(&address) || ruleset_trusts(ruleset, &address);
}

static void add_proxied(struct overlay *overlay, const struct class *all, bool audit)
{
	if (audit)
		add_route(overlay, TCP_FIRST, TCP_LAST, ROUTE_PROXY);
	for (size_t i = 0; !audit && all && i < all->count; i++)
		if (span_until(&all->spans[i]))
			add_route(overlay, all->spans[i].first, all->spans[i].last, ROUTE_PROXY);
}

static void lay_over(struct class **class, const struct overlay *overlay)
{
	if (!overlay->count)
		return;

	AUTO_FREE struct class *routes = class_from_spans(overlay->spans, overlay->count);
	AUTO_FREE struct class *before = *class;

	*class = class_combine(before, routes);
}

void ruleset_add_routes(const struct ruleset *ruleset, const struct destination *to,
                        struct name_classes *classes)
{
	const struct policy *policy = ruleset->policy;
	struct overlay overlay = { .proxy = policy->proxy };

	ruleset_match(ruleset, to->name, to->search, survey_group, &overlay);
	survey_secrets(&overlay, policy, to->name);
	for (size_t i = 0; policy->secret_count && i < search_count(to->search); i++) {
		AUTO_FREE char *short_name = search_shorten(to->search, i, to->name);

		survey_secrets(&overlay, policy, short_name);
	}
	if (overlay.portless)
		add_web_ports(&overlay, classes->all);
	/* The gateway does not speak HTTP/3. Clients fall back to TCP. */
	if (overlay.count)
		*APPEND(overlay.spans, overlay.count) = (struct span){
			.first = SERVICE(PROTO_UDP, 443),
			.last = SERVICE(PROTO_UDP, 443),
			.denial = DENIAL_QUIET,
		};
	/* The decision function takes routes from `all`, but checks from either class. */
	if (classes->private)
		lay_over(&classes->private, &overlay);
	if (policy->proxy && !overlay.private && is_remote(ruleset, to))
		add_proxied(&overlay, classes->all, policy->audit);
	if (policy->proxy && overlay.is_proxy)
		add_route(&overlay, SERVICE(PROTO_TCP, policy->proxy->port),
		          SERVICE(PROTO_TCP, policy->proxy->port), ROUTE_CLOSED);
	lay_over(&classes->all, &overlay);
	free(overlay.spans);
}

static void list_group(void *value, void *context)
{
	const struct group *group = value;
	struct rule_list *list = context;

	for (size_t i = 0; i < group->rule_count; i++) {
		const struct rule *rule = group->rules[i];
		bool opens = list->may_allow &&
		             (!list->guarded || rule->private || !rule_is_by_name(rule));

		if ((rule->deny || opens) && rule_covers(rule, list->service))
			*APPEND(list->rules, list->count) = rule;
	}
}

static int by_position(const void *one, const void *other)
{
	const struct rule *first = *(const struct rule *const *)one;
	const struct rule *second = *(const struct rule *const *)other;

	return (first > second) - (first < second);
}

/* A name and its short form may match the same rule. */
static const struct rule **sort_rules(struct rule_list *list, size_t *count)
{
	if (list->count)
		qsort(list->rules, list->count, sizeof(const struct rule *), by_position);
	*count = 0;
	for (size_t i = 0; i < list->count; i++)
		if (!i || list->rules[i] != list->rules[i - 1])
			list->rules[(*count)++] = list->rules[i];
	return list->rules;
}

static void list_http_group(void *value, void *context)
{
	const struct group *group = value;
	struct rule_list *list = context;

	for (size_t i = 0; i < group->rule_count; i++)
		if (group->rules[i]->item_count)
			*APPEND(list->rules, list->count) = group->rules[i];
}

const struct rule **ruleset_http_rules(const struct ruleset *ruleset, const struct destination *to,
                                       size_t *count)
{
	struct rule_list list = { 0 };

	if (ruleset->routed && to->name)
		ruleset_match(ruleset, to->name, to->search, list_http_group, &list);
	return sort_rules(&list, count);
}

bool ruleset_has_http_rule(const struct ruleset *ruleset, const struct destination *to)
{
	size_t count;

	free(ruleset_http_rules(ruleset, to, &count));
	return count;
}

const struct rule **ruleset_judging_rules(const struct ruleset *ruleset,
                                          const struct destination *to, size_t *count)
{
	struct address address = to->address ? address_canonical(to->address)
	                                     : address_from_ipv4(BE32(SOME_PUBLIC_ADDRESS));
	__u32 guard = guard_length(&address) ?: to->own_address ? ADDRESS_BITS : 0;
	struct rule_list list = { .service = to->service,
		                  .guarded = guard && !ruleset_needs_no_private(ruleset, to) };
	const struct group *group;

	for (int length = to->address ? ADDRESS_BITS : IPV4_PREFIX;
	     (group = ruleset_longest_prefix(ruleset, &address, length));
	     length = (int)group->prefix.value.length - 1) {
		list.may_allow = group->prefix.value.length >= guard;
		list_group((void *)group, &list);
	}
	if (to->name) {
		list.may_allow = name_is_plain(to->name) && !address_is_metadata(&address);
		ruleset_match(ruleset, to->name, to->search, list_group, &list);
	}
	return sort_rules(&list, count);
}

struct request_rule *ruleset_request_rules(const struct ruleset *ruleset,
                                           const struct destination *to, size_t *count)
{
	size_t rule_count;
	AUTO_FREE const struct rule **rules = ruleset_judging_rules(ruleset, to, &rule_count);
	struct request_rule *items = NULL;

	*count = 0;
	for (size_t i = 0; i < rule_count; i++) {
		const struct rule *rule = rules[i];

		for (size_t j = 0; j < (rule->item_count ?: 1); j++)
			*APPEND(items, *count) = (struct request_rule){
				.item = rule->item_count ? rule->items[j] : REQUEST_NO_ITEMS,
				.text = rule->text,
				.until = rule->until,
				.deny = rule->deny,
				.quiet = rule->quiet,
			};
	}
	return items;
}

const struct rule *policy_rule_of(const struct policy *policy, const struct request_rule *item)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].text == item->text)
			return &policy->rules[i];
	return NULL;
}
