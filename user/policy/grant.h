/* Grants: rules with an expiry time, added to a policy while it is in force. */
#pragma once

#include "policy/policy.h"
#include "policy/search.h"

static inline bool rule_is_grant(const struct rule *rule)
{
	return rule->until != FOREVER && !rule->expires;
}

int grant_parse(const char *entry, bool private, __u64 until, struct rule *grant,
                struct error *error);

/* Adds a copy of the grant. It replaces any earlier one for the same destination and `http` items.
 * Fails with -EEXIST if `deny` leaves nothing of it, for a sandbox with that search list. */
int grant_add(struct policy *policy, const struct rule *grant, const struct search_list *search,
              __u64 now, struct error *error);

/* Removes the grant with those `http` items, or with none given, all for that destination. Fails
 * with -ESRCH if there is none. */
int grant_remove(struct policy *policy, const struct rule *grant, struct error *error);

/* Copies the grants that have not ended. */
int grants_carry(const struct policy *from, struct policy *to, __u64 now, struct error *error);

int policy_without_grants(const struct policy *policy, struct policy **copy, struct error *error);
