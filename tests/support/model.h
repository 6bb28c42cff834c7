/* A plain model of what a policy means, and a seeded generator of policies and destinations to
 * hold an implementation against it. The model shares no logic with the product.
 *
 *	__u64 seed = 1;
 *	struct model_policy model = model_random_policy(&seed);
 *	struct policy *policy = model_to_policy(&model);
 *	struct model_case asked = model_random_case(&seed, &model);
 *
 *	model_assert(&model, &asked, &verdict_of_the_implementation);
 *
 * The cases include metadata addresses: put them to a decision function, never to a socket.
 */
#pragma once

#include "policy/policy.h"

#define MODEL_NOW (1000 * SECOND) /* when every case is asked; some rules end before it */
#define MODEL_MAX_RULES 24
#define MODEL_MAX_RANGES 12
#define MODEL_MAX_NAMES 3
#define MODEL_OWN_COUNT 3

/* The addresses that the host is taken to have. */
extern const char *const model_own_addresses[MODEL_OWN_COUNT];

struct model_rule {
	const char *pattern; /* a name or pattern; NULL in an address rule */
	struct address address;
	unsigned length; /* out of 128 bits */
	bool portless;
	enum proto proto;
	struct {
		unsigned first, last;
	} ports[MODEL_MAX_RANGES];
	size_t port_count;
	bool deny, quiet, private;
	const char *check; /* or NULL */
	__u64 until;
};

struct model_policy {
	struct model_rule rules[MODEL_MAX_RULES];
	size_t rule_count;
};

/* A new connection that has presented no name yet. */
struct model_case {
	struct address address; /* as dialled: it may be a NAT64 or 6to4 address */
	__u32 service;
	const char *names[MODEL_MAX_NAMES]; /* each was just resolved to the address */
	size_t name_count;
};

struct model_verdict {
	bool allowed;
	unsigned checks;  /* if allowed: as in struct verdict */
	unsigned reasons; /* if denied: 1 << reason, for each that is true of the case */
	bool quiet;       /* if the reason is a deny rule */
};

/* model.c */
struct model_verdict model_decide(const struct model_policy *policy,
                                  const struct model_case *asked);
bool model_may_look_up(const struct model_policy *policy, const char *name);
bool model_is_own(const struct address *address);

/* Fails the running test, and prints the policy and the case, unless the verdict is the model's. */
void model_assert(const struct model_policy *policy, const struct model_case *asked,
                  const struct verdict *verdict);

/* generator.c. Each call advances the seed. */
unsigned model_random(__u64 *seed, unsigned below);
struct model_policy model_random_policy(__u64 *seed);
struct model_case model_random_case(__u64 *seed, const struct model_policy *policy);

/* The caller frees both. The policy is made by the real parser, and has the rules in order. */
char *model_rule_text(const struct model_rule *rule);
struct policy *model_to_policy(const struct model_policy *model);
