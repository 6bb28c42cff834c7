/* Keeps a container's lockdown and reloaded policy for its next start: see util/kept.h.
 *
 * A sandbox has a folder for each of its containers. With none, these functions do nothing. */
#pragma once

#include "sandbox/core/registry.h"

/* Returns 1 if any of its containers is locked down, 0, or a negative errno. */
int keep_has_lockdown(const struct sandbox *sandbox, struct error *error);

/* The change is in force either way, so a failure is a warning in its report and in the log. */
void keep_lockdown(const struct sandbox *sandbox, bool on, json_t *report);
void keep_policy(const struct sandbox *sandbox, bool whole, json_t *report);

/* Adds "kept". */
void keep_add_status(const struct sandbox *sandbox, json_t *status);
