/* A policy compiled for decisions: prefixes for the kernel, and an index of its names. */
#pragma once

#include "policy/class.h"
#include "policy/policy.h"
#include "policy/search.h"

struct ruleset;

struct ruleset_prefix {
	struct address address;
	struct prefix value;
	const struct class *class; /* shared by all the prefixes that have an equal one */
};

/* The policy must outlive the ruleset. */
struct ruleset *ruleset_compile(const struct policy *policy);
void ruleset_free(struct ruleset *ruleset);
void ruleset_release(struct ruleset **ruleset); /* for AUTO() */

const struct ruleset_prefix *ruleset_prefixes(const struct ruleset *ruleset, size_t *count);

/* The classes of the rules that match a name. In each, what `deny` covers is not allowed. */
struct name_classes {
	struct class *all;     /* from every rule that matches */
	struct class *private; /* from `deny`, and the rules that open private addresses */
};

/* Takes a name in lower case with no final dot. The caller frees both classes. */
struct name_classes ruleset_classify(const struct ruleset *ruleset, const char *name);

/* The same for a sandbox's name at one address, which may be NULL. The rules for a short form of
 * the name count too, and within a trusted range every rule opens private addresses. */
struct name_classes ruleset_classify_at(const struct ruleset *ruleset, const char *name,
                                        const struct search_list *search,
                                        const struct address *address);

/* The address lies in one of the policy's dns.trusted_ranges, or is a stand-in and the policy has
 * a proxy. */
bool ruleset_trusts(const struct ruleset *ruleset, const struct address *address);

/* Visits each allowed name that is no pattern, once, from the last written. If matching them all
 * would take more than two million comparisons with wildcards, it stops short. */
void ruleset_each_exact_name(const struct ruleset *ruleset,
                             void (*visit)(const char *name, void *context), void *context);

struct destination {
	const char *name;              /* or NULL */
	const struct address *address; /* or NULL: the name is taken to resolve to a public one */
	bool own_address;              /* the address is one of the host's */
	__u32 service;
	const struct search_list *search; /* or NULL */
};

/* Any rule for the name opens the address, though it be private: it lies in a trusted range, it is
 * the name's stand-in in ask mode, or the name is a Service's. */
bool ruleset_needs_no_private(const struct ruleset *ruleset, const struct destination *to);

struct explanation {
	struct verdict verdict;
	const struct rule *rule; /* the one that decided, or NULL if none did */
};

/* Runs the decision function, as if the name had just been resolved to the address. */
struct explanation ruleset_explain(const struct ruleset *ruleset,
                                   const struct destination *destination, __u64 now);

/* May the name be looked up? It may if a live rule allows it on some service. */
struct explanation ruleset_explain_lookup(const struct ruleset *ruleset, const char *name,
                                          __u64 now);

/* The same for a sandbox with that search list. */
struct explanation ruleset_explain_searched(const struct ruleset *ruleset, const char *name,
                                            const struct search_list *search, __u64 now);

/* The first deny rule, for any service or request, that matches `target` but not `alias`: one that
 * a connection under the alias would escape. NULL if there is none. */
const struct rule *ruleset_escaped_denial(const struct ruleset *ruleset, const char *alias,
                                          const char *target, const struct search_list *search);

/* May the address stay in the answer for the name? A guarded one may if a rule opens the guard for
 * it, on whichever port. If not, `why` says what keeps it closed. The service is ignored. */
bool ruleset_keeps_address(const struct ruleset *ruleset, struct destination to, __u64 now,
                           struct explanation *why);

/* Postern answers for local names by itself, and no query for one leaves the host. */
enum locality {
	LOCAL_NONE,         /* any other name */
	LOCAL_LOOPBACK,     /* it resolves to loopback with no rule, and opens nothing */
	LOCAL_BY_RULE,      /* it is under localhost, and a rule with `private: true` opens it */
	LOCAL_NO_SUCH_NAME, /* a resolver library made it up, from a local name and a search domain
	                     */
};

enum locality ruleset_locality(const struct ruleset *ruleset, const char *name,
                               const struct search_list *search, __u64 now);
