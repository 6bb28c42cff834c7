/* Request rules: the items of `http`, and the one matcher that the gateway, `explain` and `check`
 * use. It needs no policy, no file and no system call, so it also runs in the gateway's jail. */
#pragma once

#include "shared/postern.h"
#include "util/error.h"

#define REQUEST_MAX_ITEM 1024
#define REQUEST_NO_ITEMS "*" /* no canonical item is spelled so */

/* Checks `METHODS [PATH]`, and gives its canonical spelling. The caller frees that. */
int request_item_parse(const char *text, char **item, struct error *error);

/* One item of one rule. A rule with no `http` has the item REQUEST_NO_ITEMS. */
struct request_rule {
	const char *item;
	const char *text; /* of the whole rule */
	__u64 until;
	bool deny, quiet;
};

struct request_verdict {
	bool allowed;
	const struct request_rule *rule; /* the one that decided, or NULL */
	const char *fault; /* why no rule could allow this request, as a constant phrase; or NULL */
};

/* `target` is the path with any query, as it was sent. Both texts may hold any bytes. */
struct request_verdict request_decide(const struct request_rule *rules, size_t count,
                                      const char *method, const char *target, __u64 now);

/* The narrowest item that allows the request, or NULL if none can. The caller frees it. */
char *request_item_for(const char *method, const char *target);

/* What the rules say of a few requests that are typical of an item. */
struct item_verdict {
	bool all_allowed, all_denied;      /* "denied" is by a deny rule */
	const struct request_rule *denial; /* of one of those requests, or NULL */
};

struct item_verdict request_decide_item(const struct request_rule *rules, size_t count,
                                        const char *item, __u64 now);
