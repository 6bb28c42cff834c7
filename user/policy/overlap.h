/* Finds rules of a policy that override, shadow or bypass each other. There are no false positives,
 * but only the first few rules for one host are tried, so that the work stays linear. */
#pragma once

#include "policy/ruleset.h"

struct overlap;

/* The policy and its ruleset must outlive the result, which the caller frees. */
struct overlap *overlap_index(const struct policy *policy, const struct ruleset *ruleset);

/* Each returns another rule, or NULL. */

/* Finds a rule that denies all that an allow rule allows. */
const struct rule *overlap_overrider(const struct overlap *overlap, const struct rule *rule);

/* Finds a rule that makes this one redundant. All rules that have one can be removed together. */
const struct rule *overlap_shadower(const struct overlap *overlap, const struct rule *rule);

/* For a denied name, finds a rule that opens public addresses on its ports with no name check. */
const struct rule *overlap_bypass(const struct overlap *overlap, const struct rule *rule);

/* Finds an allowed name that shares a port with the rule. */
const struct rule *overlap_allowed_name(const struct overlap *overlap, const struct rule *rule);

/* For an allow rule with `http`, finds one without that allows its hosts on one of its ports. */
const struct rule *overlap_plain_rule(const struct overlap *overlap, const struct rule *rule);

/* For a rule with `http`, finds one that opens public addresses on its ports with no name check. */
const struct rule *overlap_gateway_bypass(const struct overlap *overlap, const struct rule *rule);
