/* API requests about sandboxes that exist already.
 *
 * These start a daemon only if a dead one left sandboxes behind. Errors are those of client.h.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Calls /v1/sandboxes/SANDBOX, followed by `route`: "/reload", say, or "". */
int client_call_sandbox(const char *method, const char *sandbox, const char *route,
                        const json_t *body, json_t **reply, struct error *error);

/* Gives { "sandboxes": [...] }: all that have the selector's labels, which may be NULL. The list is
 * empty when there is no daemon. */
int client_list_sandboxes(const json_t *selector, json_t **reply, struct error *error);

/* Gives { "requests": [...] }: those that wait for an answer. The sandbox and the selector may be
 * NULL. */
int client_list_pending(const char *sandbox, const json_t *selector, json_t **reply,
                        struct error *error);

/* Starts no daemon, and fails with -ECONNREFUSED if only one could tell. */
int client_count_orphans(size_t *count, struct error *error);

/* Prints the daemon's warnings about missing kernel features, if it is still running. */
void client_print_warnings(void);

/* Percent-encodes text for a path or a query. The caller frees the result. */
NOT_NULL char *client_uri_encode(const char *text);
