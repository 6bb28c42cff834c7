/* What each route takes in its query and its body, and the check of a request against that. */
#pragma once

#include <event2/keyvalq_struct.h>
#include <linux/types.h>
#include <stdbool.h>

#include "util/error.h"

enum value_type {
	TYPE_STRING,
	TYPE_BOOLEAN,
	TYPE_INTEGER,
	TYPE_DURATION,
	TYPE_OBJECT,
};

/* A query's parameter, or an object's key. Arrays of them end with zeros, and NULL is none. */
struct field {
	const char *name;
	enum value_type type;
	bool list;  /* the value is a list of that type; a parameter repeats */
	bool large; /* it holds a policy, so it may fill the body */
	bool required;
	size_t max_items;            /* of a list, or zero */
	const struct field *members; /* of an object; with NULL, the route checks them */
};

extern const struct field events_query[], explain_query[], list_query[], selector_query[],
	history_query[], pending_query[];
extern const struct field create_body[], scan_body[], reload_body[], grant_body[], revoke_body[],
	approve_body[];

/* Both fail with -EINVAL, and say which parameter or key is wrong and what is expected. The caller
 * clears `parameters`, and frees `body`, after a failure too. An empty text is an empty object. */
int schema_read_query(const struct field *fields, const char *text, struct evkeyvalq *parameters,
                      struct error *error);
int schema_read_body(const struct field *fields, const char *text, size_t size, json_t **body,
                     struct error *error);

/* Zero unless the value is a duration above zero. */
__u64 schema_duration(const json_t *value);
