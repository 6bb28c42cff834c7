/* One egress rule of Cilium: its peers, on its ports. A field that is not understood may narrow
 * the rule, so it is never just skipped. */
#include <string.h>

#include "import/cilium.h"
#include "policy/ports.h"
#include "util/text.h"

#define CLUSTER_PEERS "toEndpoints", "toServices", "toNodes"
#define PEERS "toFQDNs", "toCIDR", "toCIDRSet", "toEntities", CLUSTER_PEERS

struct rule_reader {
	struct import *import;
	const char *where;
	struct dialect dialect;
	struct hosts peers;
	json_t *services; /* what follows a host in an entry; "" is every port and protocol */
};

static void drop(struct rule_reader *reader, const char *part, const char *why)
{
	AUTO_FREE char *where = xasprintf("%s%s", reader->where, part);

	import_drop(reader->import, where, reader->dialect.deny, why);
}

static void add_prefix(struct rule_reader *reader, const char *text, struct hosts *hosts)
{
	struct dialect dialect = { .deny = reader->dialect.deny,
		                   .kinds = ADDRESSES_ONLY,
		                   .prefixes = true };

	hosts_read(reader->import, reader->where, text, &dialect, hosts);
}

/* An exception belongs to its own rule and denies nothing, so it is cut out of the prefix. */
static void read_prefix_set(struct rule_reader *reader, json_t *item)
{
	static const char *const known[] = { "cidr", "except", NULL };
	AUTO(hosts_clear) struct hosts whole = { 0 }, holes = { 0 };
	/* An exception in an allow rule acts as a denial, and the other way round. */
	struct dialect inverse = { .deny = !reader->dialect.deny, .prefixes = true };

	if (import_other_key(item, known)) {
		drop(reader, ".toCIDRSet", "its addresses are listed elsewhere");
		return;
	}
	add_prefix(reader, json_text(item, "cidr"), &whole);
	hosts_read_list(reader->import, item, "except", &inverse, &holes);
	for (size_t i = 0; i < holes.count; i++)
		if (holes.items[i].kind != HOST_PREFIX)
			import_fail(reader->import, "%s: 'except' takes only prefixes",
			            reader->where);
	hosts_merge(&holes);
	if (whole.count)
		hosts_subtract(whole.items, &holes, reader->dialect.deny, &reader->peers);
}

static void read_entity(struct rule_reader *reader, const char *entity)
{
	bool all = !strcmp(entity, "all") || !strcmp(entity, "world");
	size_t before = reader->peers.count;

	if (all)
		*APPEND(reader->peers.items, reader->peers.count) =
			(struct host){ .kind = HOST_PATTERN, .text = xstrdup("*") };
	if (all || !strcmp(entity, "world-ipv4"))
		add_prefix(reader, "0.0.0.0/0", &reader->peers);
	if (all || !strcmp(entity, "world-ipv6"))
		add_prefix(reader, "::/0", &reader->peers);
	if (reader->peers.count == before)
		import_warn(reader->import,
		            "%s.toEntities (%s) is left out: it is part of the cluster",
		            reader->where, import_safe_text(entity));
}

static void read_peers(struct rule_reader *reader, json_t *rule)
{
	static const char *const peers[] = { PEERS }, *const cluster[] = { CLUSTER_PEERS };
	struct import *import = reader->import;
	bool named = false;
	json_t *item;
	size_t index;

	json_array_foreach(import_array(import, rule, "toFQDNs"), index, item)
		cilium_read_selector(import, reader->where, item, reader->dialect.deny,
		                     &reader->peers);
	json_array_foreach(import_array(import, rule, "toCIDR"), index, item)
		add_prefix(reader, json_string_value(item), &reader->peers);
	json_array_foreach(import_array(import, rule, "toCIDRSet"), index, item)
		read_prefix_set(reader, item);
	json_array_foreach(import_array(import, rule, "toEntities"), index, item)
		read_entity(reader, json_string_value(item) ?: "");
	for (size_t i = 0; i < ARRAY_SIZE(cluster); i++)
		if (json_object_get(rule, cluster[i]))
			import_warn(
				import,
				"%s.%s is left out: it is part of the cluster (DNS needs no rule)",
				reader->where, cluster[i]);
	/* Ports without peers are for every peer. An empty list is read the stricter way. */
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		item = json_object_get(rule, peers[i]);
		named |= reader->dialect.deny ? json_array_size(item) > 0 : item != NULL;
	}
	if (!named && (json_array_size(json_object_get(rule, "toPorts")) ||
	               json_array_size(json_object_get(rule, "icmps"))))
		read_entity(reader, "all");
}

/* A port as a string or a number, or `absent`. A named port gives -1. */
static long read_number(const json_t *value, long absent)
{
	const char *text = json_string_value(value);
	__u16 port;

	if (!value)
		return absent;
	if (json_is_integer(value))
		return json_integer_value(value);
	if (text && !strcmp(text, "0"))
		return 0;
	/* Cilium reads a leading zero as octal. */
	return text && *text != '0' && port_read(&text, &port) && !*text ? port : -1;
}

static void read_port(struct rule_reader *reader, json_t *item)
{
	static const char *const known[] = { "port", "endPort", "protocol", NULL };
	const char *protocol = json_text(item, "protocol") ?: "";
	long first = read_number(json_object_get(item, "port"), -1);
	long last = read_number(json_object_get(item, "endPort"), 0) ?: first;
	bool any = !*protocol || !strcasecmp(protocol, "ANY");
	bool tcp = any || !strcasecmp(protocol, "TCP"), udp = any || !strcasecmp(protocol, "UDP");

	if (first < 0 || last < first || last > PORT_MAX || import_other_key(item, known)) {
		drop(reader, ".toPorts",
		     "a port is not a number from 0 to 65535, or a range of them");
		return;
	}

	/* Port 0 is every port. With an endPort too, it is read the stricter way. */
	bool every = !last || (!first && reader->dialect.deny);
	AUTO_FREE char *ports = every ? xstrdup(":*") : xasprintf(":%ld-%ld", first ?: 1, last);

	if (tcp)
		json_array_append_new(reader->services, json_string(ports));
	if (udp)
		json_array_append_new(reader->services, json_sprintf("%s/udp", ports));
	if (any && every && reader->dialect.deny)
		json_array_append_new(reader->services, json_string("/icmp"));
	if (!tcp && !udp)
		import_warn(reader->import, "%s: protocol %s is left out: a policy never allows it",
		            reader->where, import_safe_text(protocol));
}

static void read_services(struct rule_reader *reader, const json_t *rule)
{
	static const char *const known[] = { "ports", NULL };
	json_t *groups = import_array(reader->import, rule, "toPorts"), *group, *port;
	bool icmp = json_array_size(import_array(reader->import, rule, "icmps"));
	size_t index, inner;

	if (icmp && reader->dialect.deny)
		json_array_append_new(reader->services, json_string("/icmp"));
	else if (icmp)
		drop(reader, ".icmps", "a policy has no ICMP types; for echo, write HOST/icmp");
	else if (!json_array_size(groups))
		json_array_append_new(reader->services, json_string(""));
	json_array_foreach(groups, index, group) {
		AUTO_FREE char *part = xasprintf(".toPorts[%zu]", index);
		json_t *ports = import_array(reader->import, group, "ports");

		if (import_other_key(group, known)) {
			AUTO_FREE char *why = xasprintf(
				"Postern cannot apply its '%s', and the bare port would allow more",
				import_safe_text(import_other_key(group, known)));

			drop(reader, part, why);
			continue;
		}
		if (!json_array_size(ports))
			drop(reader, part, "it lists no ports");
		json_array_foreach(ports, inner, port)
			read_port(reader, port);
	}
}

static void add_rules(struct rule_reader *reader, const struct host *peer)
{
	/* A name with no ports would be allowed on 80 and 443 alone. */
	static const char *const every[] = { ":*", ":*/udp", "/icmp" };
	json_t *service;
	size_t index;

	if (!reader->dialect.deny && peer->kind == HOST_PREFIX && prefix_is_guarded(peer) &&
	    json_array_size(reader->services))
		import_warn(reader->import,
		            "a private prefix also opens the cluster's pods and nodes in it, which "
		            "it does not in Cilium; deny their ranges");
	json_array_foreach(reader->services, index, service) {
		const char *ports = json_string_value(service);

		if (*ports || reader->dialect.deny || peer->kind == HOST_PREFIX)
			import_add(reader->import, peer->text, ports, &reader->dialect);
		else
			for (size_t i = 0; i < ARRAY_SIZE(every); i++)
				import_add(reader->import, peer->text, every[i], &reader->dialect);
	}
}

/* Cilium refuses a rule with two kinds of peer, or with both ports and ICMP types. */
static bool mixes_kinds(const json_t *rule)
{
	static const char *const peers[] = { PEERS };
	size_t kinds = 0;

	for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
		kinds += json_array_size(json_object_get(rule, peers[i])) > 0;
	return kinds > 1 || (json_array_size(json_object_get(rule, "toPorts")) &&
	                     json_array_size(json_object_get(rule, "icmps")));
}

void cilium_read_rule(struct import *import, const char *where, json_t *rule,
                      struct cilium_dns *dns)
{
	static const char *const known[] = { PEERS, "toPorts", "icmps", NULL };
	AUTO_JSON json_t *services = json_array();
	struct rule_reader reader = { import, where, { .deny = !dns }, .services = services };
	const char *other = import_other_key(rule, known);

	if (other || !json_is_object(rule)) {
		AUTO_FREE char *why =
			xasprintf("a policy has nothing like '%s'", import_safe_text(other));

		drop(&reader, "", why);
		return;
	}
	if (dns && mixes_kinds(rule)) {
		drop(&reader, "",
		     "Cilium refuses two kinds of peer, or toPorts and icmps, in one rule");
		return;
	}
	read_peers(&reader, rule);
	if (reader.peers.count)
		read_services(&reader, rule);
	if (dns && json_array_size(services))
		cilium_keep_resolvable(import, where, dns, &reader.peers);
	for (size_t i = 0; i < reader.peers.count; i++)
		add_rules(&reader, &reader.peers.items[i]);
	hosts_clear(&reader.peers);
}
