/* How the rules of one policy bear on each other. Every answer is true, but in a long list of rules
 * for one host only the first few are tried, so that the work stays linear. */
#pragma once

#include "policy/ruleset.h"

struct overlap;

/* The policy and its ruleset must outlive the result, which the caller frees. */
struct overlap *overlap_index(const struct policy *policy, const struct ruleset *ruleset);

/* Each returns another rule, or NULL. */

/* One that denies all that an allow rule allows. */
const struct rule *overlap_overrider(const struct overlap *overlap, const struct rule *rule);

/* One that makes the rule needless. All rules that have one can be removed together. */
const struct rule *overlap_shadower(const struct overlap *overlap, const struct rule *rule);

/* For a denied name: one that opens public addresses on its ports, and asks for no name. */
const struct rule *overlap_bypass(const struct overlap *overlap, const struct rule *rule);

/* An allowed name that shares a port with the rule. */
const struct rule *overlap_allowed_name(const struct overlap *overlap, const struct rule *rule);
