/* Hints: the narrowest addition to a policy that removes one denial. */
#pragma once

#include "policy/ruleset.h"

/* Some VPNs and proxies answer every look-up with a stand-in address from this range. */
#define STAND_IN_RANGE "198.18.0.0/15"
#define STAND_IN_BASE IPV4(198, 18, 0, 0)
#define HINT_TRUST_STAND_INS "dns: {trusted_ranges: [" STAND_IN_RANGE "]}"

bool address_is_stand_in(const struct address *address); /* takes a canonical address */

struct denied_use {
	struct destination to; /* a look-up has no service, unless a record gave it a port */
	enum reason reason;
	bool lookup;
	bool inspected; /* the name check has read the connection, which passes only `check` */
	enum check check;
	const char *item; /* of a denied request, from request_item_for(); or NULL */
	bool stale; /* the name's binding had expired, and the client did not look it up again */
};

/* Returns "allow ENTRY", where ENTRY is what --allow takes, or HINT_TRUST_STAND_INS. Returns NULL
 * if nothing would help, if all that would help gets around an `http` rule, or if the ruleset
 * allows the use by now. The caller frees the hint. */
char *hint_for(const struct ruleset *ruleset, const struct denied_use *denied, __u64 now);

/* The parts of an allow entry for one host. */
struct entry_parts {
	const char *host;
	bool by_name;
	const char *ports; /* as from ports_suffix() */
	enum choice private;
	enum check check; /* or CHECK_BY_PORT */
};

/* Returns the entry in its canonical spelling, or NULL if it would be an error or mean something
 * else: a sandbox may ask for the name "*" or "10.0.0.1". The caller frees it. */
char *hint_entry(const struct entry_parts *parts);

/* The same with `http` items. */
char *hint_http_entry(const struct entry_parts *parts, const char *const *items, size_t count);

/* What follows the host in an entry, given a list such as "22,80". The caller frees it. */
char *ports_suffix(enum proto proto, const char *ports);
