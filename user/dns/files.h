/* What the host's resolv.conf and hosts file say. As in libc, a line that makes no sense is
 * skipped. Parsing replaces what was there before, and writes to the text. */
#pragma once

#include "policy/policy.h"
#include "policy/search.h"
#include "util/table.h"

#define DNS_RESOLV_CONF "/etc/resolv.conf"
#define DNS_MAX_NAMESERVERS 3

struct dns_config {
	struct upstream servers[DNS_MAX_NAMESERVERS];
	size_t server_count;
	char **search; /* as dns_name_format() spells them */
	size_t search_count;
};

/* With no search list, libc takes the domain of the host's name, and so does this. */
void dns_config_parse(struct dns_config *config, char *text, const char *host_name);
void dns_config_clear(struct dns_config *config);

/* Adds this host's search domains, for a command that has no daemon to ask. */
int dns_read_search_list(struct search_list *search, struct error *error);

struct dns_host {
	char *name;
	struct address *addresses; /* at most DNS_MAX_RECORDS */
	size_t count;
};

/* The table maps a name, without its terminator, to its `struct dns_host`. */
void dns_hosts_parse(struct table *hosts, char *text);
void dns_hosts_clear(struct table *hosts);
