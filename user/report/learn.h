/* Derives the smallest policy that allows some events, in bounded memory.
 *
 * learn.c gathers the destinations that were used, learn_rules.c makes rules of them,
 * learn_suggest.c suggests shorter rules, and learn_print.c writes the policy.
 */
#pragma once

#include "events/fields.h"
#include "policy/ruleset.h"
#include "util/table.h"

/* A use of one host on one service, or a name that was looked up. */
struct use {
	char *host;             /* or the whole destination, if a connection is excluded */
	struct address address; /* a guarded one, if the name had any */
	__u32 service;
	unsigned checks; /* 1 << check, for the check that each connection would pass */
	bool by_name, has_address, private;
	bool denied;          /* so the policy of that time lacked it */
	bool invalid;         /* as a rule, the name would be an error or mean something else */
	const char *excluded; /* why it must not become a rule, or NULL */
	struct programs programs;
};

/* A zeroed learner is empty. */
struct learner {
	struct table uses;    /* by destination */
	struct table lookups; /* by name */
	struct table latest;  /* by address: the use that last named it */
	size_t limit;         /* on each of the first two tables; zero for the default */
	bool overflowed;
};

void learner_add(struct learner *learner, const json_t *event);
void learner_release(struct learner *learner); /* for AUTO() */

/* What a proposal leaves out, because it is allowed already. */
struct baseline {
	const struct ruleset *ruleset; /* or NULL */
	bool only_denied;
};

/* Returns the proposed policy, as an object with two sorted lists:
 *
 *   "allow":    [{ "entry", "processes" }]
 *   "left_out": [{ "destination", "why", "processes" }] */
json_t *learner_propose(const struct learner *learner, const struct baseline *baseline);

/* Adds "suggestions": [{ "use" or "allow", "covers": [ENTRY] }]. */
void proposal_add_suggestions(json_t *proposal);

/* Prints the proposal as a policy file, with all but the rules in comments. It warns of each text
 * in "gaps". */
void proposal_print(const json_t *proposal, FILE *out);
