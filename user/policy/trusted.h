/* dns.trusted_ranges: guarded ranges into which every allowed name may resolve. */
#pragma once

#include "policy/policy.h"

#define POLICY_MAX_TRUSTED 64

/* Adds a range, unless the policy has it. Fails for one that no policy may trust. */
int trusted_add(struct policy *policy, const char *text, struct error *error);

/* Takes an address in any form. A cloud metadata address is never trusted. */
bool trusted_has(const struct policy *policy, const struct address *address);
