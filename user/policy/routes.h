/* What a policy asks of the gateway: which hosts are decrypted or proxied, and by which rules and
 * secrets their requests are judged. */
#pragma once

#include "policy/request.h"
#include "policy/ruleset.h"

/* It has an `http` rule or a secret, and so needs HAProxy and the CA. */
bool policy_decrypts(const struct policy *policy);

static inline bool policy_needs_gateway(const struct policy *policy)
{
	return policy->proxy || policy->ask || policy_decrypts(policy);
}

/* An array of the entries, such as "*.example.com:8443", that an `http` rule or a secret names. */
json_t *policy_decrypted_hosts(const struct policy *policy);

/* One of the secret's hosts is exactly that name, or a pattern for it, on that service. A host
 * with no port has every TCP port. */
bool secret_is_for(const struct secret *secret, const char *name, __u32 service);

/* The rules with `http` that match the name, on whichever port, in the policy's order. The caller
 * frees the array. */
const struct rule **ruleset_http_rules(const struct ruleset *ruleset, const struct destination *to,
                                       size_t *count);

bool ruleset_has_http_rule(const struct ruleset *ruleset, const struct destination *to);

/* The rules behind ruleset_request_rules(), in the policy's order. The caller frees the array. */
const struct rule **ruleset_judging_rules(const struct ruleset *ruleset,
                                          const struct destination *to, size_t *count);

/* Lists all that judges a request to a name. An address rule that opens `to->address` counts as a
 * rule with no `http`. The caller frees the array, whose texts belong to the policy. */
struct request_rule *ruleset_request_rules(const struct ruleset *ruleset,
                                           const struct destination *to, size_t *count);

/* The rule that an element of that array came from. */
const struct rule *policy_rule_of(const struct policy *policy, const struct request_rule *item);
