/* Finds the name that a connection was meant for. The kernel knows only the name that was last
 * resolved to its address, or the one that the client presented; the daemon has all the bindings.
 */
#pragma once

#include "policy/hint.h"
#include "sandbox/core/registry.h"

struct attribution {
	struct denied_use use;   /* with the name that a rule would need, if it was denied */
	const char *name;        /* the one to log, or NULL */
	const char *dialled;     /* the name in `use`, if the client presented another; or NULL */
	const struct rule *rule; /* the one that decided, or NULL */
	bool forbidden;          /* `rule` denies the name that was presented */
	bool certain;            /* the name check tells which name was meant */
};

struct attribution attribute(const struct sandbox *sandbox, const struct tally_key *key,
                             const struct tally *tally);

/* The name that the sandbox last resolved to the address, or NULL. */
const char *attribution_latest_name(const struct sandbox *sandbox, const struct address *address);

/* The other names that the sandbox had looked up for that address by then. NULL if none. */
json_t *attribution_other_names(const struct sandbox *sandbox, const struct attribution *found,
                                __u64 time);
