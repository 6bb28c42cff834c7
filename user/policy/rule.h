/* One rule, and the grammar of the entry that it is written as. */
#pragma once

#include "shared/postern.h"
#include "util/error.h"

enum host_kind {
	HOST_NAME,
	HOST_PATTERN,
	HOST_PREFIX,
	HOST_LOCALHOST, /* 127.0.0.1 and ::1 */
};

struct host {
	enum host_kind kind;
	char *text; /* canonical, without brackets */
	struct address address;
	__u8 length; /* of a prefix, out of ADDRESS_BITS */
};

struct range {
	__u32 first, last; /* services */
};

/* The check of a rule that sets none: it depends on the port. */
#define CHECK_BY_PORT CHECK_COUNT

#define POLICY_MAX_ITEM_BYTES (64 << 10) /* of all `http` items together */

/* The `until` of a rule whose document had expired when it was loaded. */
#define LONG_AGO 1

struct rule {
	char *text;   /* the entry in its one canonical spelling, options included */
	char *origin; /* "FILE:LINE:COLUMN", or the flag that gave it */
	char *reason; /* why a grant was given, or NULL */
	__u64 until;  /* FOREVER, unless it is a grant or `expires` */
	bool expires; /* with the document that it came from */
	bool deny, quiet, private;
	bool portless; /* the entry names no service, so the ranges are the default ones */
	enum check check;
	struct host host;
	struct range *ranges; /* sorted and disjoint */
	size_t range_count;
	char **items; /* of `http`, in canonical form: see request.h */
	size_t item_count;
};

enum choice {
	CHOICE_UNSET,
	CHOICE_NO,
	CHOICE_YES,
};

/* An entry as it was written. */
struct entry {
	const char *to;
	const char *check; /* or NULL */
	enum choice private, quiet;
	bool deny;
	const char *const *items; /* of `http` */
	size_t item_count;
};

/* Fills in all of a rule but its origin. After a failure there is nothing to clear. */
int rule_from_entry(const struct entry *entry, struct rule *rule, struct error *error);

/* The same from what --allow and --deny take: an entry, or a flow mapping of one with options. */
int rule_parse(const char *text, bool deny, struct rule *rule, struct error *error);

void rule_clear(struct rule *rule); /* for AUTO() */

static inline bool rule_is_by_name(const struct rule *rule)
{
	return rule->host.kind == HOST_NAME || rule->host.kind == HOST_PATTERN;
}

/* The entry with no options. The caller frees it. */
char *rule_destination(const struct rule *rule);

/* A deny rule with `http` denies only requests: no connection and no look-up. */
static inline bool rule_denies_connections(const struct rule *rule)
{
	return rule->deny && !rule->item_count;
}

/* What the rule counts towards POLICY_MAX_ITEM_BYTES. */
size_t rule_item_bytes(const struct rule *rule);

/* The rule has `http` items, and `wide` has each of them. */
bool rule_items_within(const struct rule *rule, const struct rule *wide);

bool rule_covers(const struct rule *rule, __u32 service);

/* Returns the name check that the rule applies to a connection to that service. */
enum check rule_check(const struct rule *rule, __u32 service);
