/* What changed from one policy to another. */
#pragma once

#include "policy/policy.h"

/* "allow", "deny" or "grant". */
const char *rule_effect(const struct rule *rule);

/* An object with the lists "added" and "removed", of lines such as "allow a.test" or "mode: audit",
 * which are cut short if they are long, and with "added_count" and "removed_count". */
json_t *policy_difference(const struct policy *old, const struct policy *new);

/* Whether `new` may allow something that `old` does not. In doubt, it does. */
bool policy_widens(const struct policy *old, const struct policy *new);
