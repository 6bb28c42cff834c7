/* The requests that were made of one host, and the few items of `http` that allow them all. */
#pragma once

#include "policy/hint.h"
#include "policy/request.h"
#include "util/table.h"

#define FOLDED_CAUTION                                                                             \
	"a * stands for many paths, and allows others too: check that it is not too wide"

struct seen_request {
	char *method, *target;
	bool cut;    /* the end of its path is unknown */
	bool denied; /* at least once */
};

/* A zeroed set is empty. */
struct request_set {
	struct table by_text;
};

/* The event is of a request, not of a connection. */
bool event_is_request(const json_t *event);

/* Adds the event's request. A new one takes one from `room`. Returns false if there is no room for
 * it. */
bool request_set_add(struct request_set *set, const json_t *event, size_t *room);
void request_set_clear(struct request_set *set); /* for AUTO() */

/* A zeroed list is empty. */
struct item_list {
	char **texts; /* sorted and distinct */
	size_t count;
	bool folded; /* some item has a wildcard, and so allows more than was seen */
};

void item_list_add(struct item_list *items, const char *text);
void item_list_clear(struct item_list *items); /* for AUTO() */

typedef bool request_filter(const struct seen_request *request, void *context);

/* Adds items for the requests that `wanted` accepts, or for all if it is NULL. */
void request_set_fold(const struct request_set *set, request_filter *wanted, void *context,
                      struct item_list *items);

/* Whether the rules allow each of the requests. */
bool request_set_is_allowed(const struct request_set *set, const struct ruleset *ruleset,
                            const struct destination *to);

/* Gives the entries, as --allow takes them, that have those parts and all of the items. That is one
 * entry, unless it would be too long. With parts that cannot have `http`, there is none. */
json_t *item_list_entries(const struct item_list *items, const struct entry_parts *parts);
