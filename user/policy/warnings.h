/* Rules that are valid, but have no effect, or cover more or less than they seem to. */
#pragma once

#include "policy/policy.h"

/* An array of { "origin", "rule", "message" }, in the order of the rules. */
json_t *policy_warnings(const struct policy *policy);
