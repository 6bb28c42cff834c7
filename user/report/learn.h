/* From events to the smallest policy that allows them, in bounded memory.
 *
 * learn.c gathers what was needed, learn_rules.c makes rules of it, learn_advice.c suggests shorter
 * ways to say them, and learn_print.c writes the policy.
 */
#pragma once

#include "events/fields.h"
#include "policy/ruleset.h"
#include "util/table.h"

/* One host on one service, or a name that was looked up. */
struct need {
	char *host;             /* or the whole destination, if a connection has a refusal */
	struct address address; /* a guarded one, if the name had any */
	__u32 service;
	unsigned checks; /* 1 << check, for the check that each connection would pass */
	bool by_name, has_address, private;
	bool denied;         /* so the policy of that time lacked it */
	bool invalid;        /* as a rule, the name would be an error or mean something else */
	const char *refusal; /* why it must not become a rule, or NULL */
	struct programs programs;
};

/* A zeroed learner is empty. */
struct learner {
	struct table needs;   /* by destination */
	struct table lookups; /* by name */
	struct table latest;  /* by address: the need that last named it */
	size_t limit;         /* on each of the first two; zero for the usual one */
	bool overflowed;
};

void learner_add(struct learner *learner, const json_t *event);
void learner_release(struct learner *learner); /* for AUTO() */

/* What a lesson leaves out, as it is allowed already. */
struct baseline {
	const struct ruleset *ruleset; /* or NULL */
	bool only_denied;
};

/* An object with two sorted lists:
 *
 *   "allow":    [{ "entry", "processes" }]
 *   "left_out": [{ "destination", "why", "processes" }] */
json_t *learner_lesson(const struct learner *learner, const struct baseline *baseline);

/* Adds "suggestions": [{ "use" or "allow", "covers": [ENTRY] }]. */
void lesson_advise(json_t *lesson);

/* As a policy file, with comments for all but the rules. It warns of each text in "gaps". */
void lesson_print(const json_t *lesson, FILE *out);
