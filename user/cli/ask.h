/* Asking the daemon about sandboxes that exist already.
 *
 * These start a daemon only if a dead one left sandboxes behind. Errors are those of client.h.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Calls /v1/sandboxes/SANDBOX, followed by `route`: "/reload", say, or "". */
int ask_sandbox(const char *method, const char *sandbox, const char *route, const json_t *body,
                json_t **reply, struct error *error);

/* Gives { "sandboxes": [...] }, which is empty when there is no daemon. */
int ask_list(json_t **reply, struct error *error);

/* Makes a change, prints what it did, and returns the exit status. */
int ask_for_change(const char *method, const char *sandbox, const char *route, const json_t *body,
                   bool json);

/* Prints the error, and returns the exit status that goes with it. */
int ask_failed(int result, const struct error *error);

/* For a path or a query. The caller frees it. */
NOT_NULL char *ask_encode(const char *text);
