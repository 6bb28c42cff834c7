/* What the API says of a sandbox's secrets, decrypted hosts and proxy. It never says a value. */
#pragma once

#include "sandbox/core/registry.h"

/* Adds "placeholders", "decrypts" and "hidden", which whoever starts the workload needs. */
void overview_add_setup(const struct sandbox *sandbox, json_t *summary);

/* Adds "decrypted", "secrets" and "proxy". */
void overview_add_status(const struct sandbox *sandbox, json_t *status);

/* Adds a sentence for each file with a secret that the workload could read. Those that `old` has
 * too are left out, unless it is NULL. `caller` is the process that called the API, or zero. */
void overview_warn_of_files(const struct sandbox *sandbox, const struct policy *old, pid_t caller,
                            json_t *warnings);

/* Adds a sentence for each thing that a workload lacks if it was started under `old`. */
void overview_warn_of_reload(const struct sandbox *sandbox, const struct policy *old,
                             json_t *warnings);
