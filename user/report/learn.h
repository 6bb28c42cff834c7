/* Derives the smallest policy that allows some events, in bounded memory.
 *
 * learn.c gathers the destinations that were used, learn_rules.c makes rules of them,
 * learn_suggest.c suggests shorter rules, and learn_print.c writes the policy. requests.c makes the
 * items of `http`.
 */
#pragma once

#include "events/fields.h"
#include "policy/ruleset.h"
#include "report/requests.h"
#include "util/table.h"

/* A use of one host on one service, or a name that was looked up. */
struct use {
	char *host;             /* or the whole destination, if a connection is excluded */
	struct address address; /* a guarded one, if the name had any */
	__u32 service;   /* for a look-up: that of a connection which may have been meant for it */
	unsigned checks; /* 1 << check, for the check that each connection would pass */
	unsigned denied_checks; /* the same, for only those that were denied */
	bool by_name, has_address;
	bool private;  /* it needs `private: true` */
	bool stand_in; /* it needs that, or STAND_IN_RANGE in dns.trusted_ranges */
	bool trusted;  /* the policy of that time trusted its guarded address */
	bool unlisted; /* a look-up that would be denied again, though connections followed it */
	char *via;     /* the name whose service record points to this one, or NULL */
	bool unowned; /* no process is known for some connection, as for one older than the hooks */
	bool denied;  /* so the policy of that time lacked it */
	bool invalid; /* as a rule, the name would be an error or mean something else */
	const char *excluded; /* why it must not become a rule, or NULL */
	struct programs programs;

	bool decrypted; /* so a rule without `http` would allow more than the policy of that time */
	bool requests_logged;        /* the allowed ones too, as in audit mode */
	struct request_set requests; /* those that a rule may allow */
	struct item_list rule_items; /* of the rules that allowed its connections, or their hints */
};

/* A zeroed learner is empty. */
struct learner {
	struct table uses;        /* by destination */
	struct table lookups;     /* by name */
	struct table targets;     /* of service records, by both names */
	struct table latest;      /* by address: the use that last named it */
	size_t limit;             /* on each of the first three tables; zero for the default */
	size_t request_count;     /* in all uses */
	bool is_full_of_requests; /* the caller has no room for more */
	bool overflowed;
	bool lacked_trust; /* a denial had the hint HINT_TRUST_STAND_INS */
};

void learner_add(struct learner *learner, const json_t *event);
void learner_release(struct learner *learner); /* for AUTO() */

/* The look-up of that name, or NULL if there was none, or no rule may allow it. */
const struct use *learner_lookup(const struct learner *learner, const char *name);
bool learner_saw_connection(const struct learner *learner, const char *name, __u32 service);

/* What a proposal leaves out, because it is allowed already. */
struct baseline {
	const struct ruleset *ruleset;    /* or NULL */
	const struct search_list *search; /* or NULL */
	bool only_denied;
};

/* Returns the proposed policy, as an object with two sorted lists:
 *
 *   "allow":    [{ "entry", "processes" }], some with a "caution"
 *   "left_out": [{ "destination", "why", "processes" }]
 *
 * It also has "trusted_ranges": [PREFIX], if the policy needs that setting. */
json_t *learner_propose(const struct learner *learner, const struct baseline *baseline);

/* Adds "suggestions": [{ "use" or "allow", "covers": [ENTRY] }]. */
void proposal_add_suggestions(json_t *proposal);

/* Prints the proposal as a policy file, with all but the rules in comments. It warns of each text
 * in "gaps". */
void proposal_print(const json_t *proposal, FILE *out);
