/* What stays with a container across its restarts: a lockdown, and the policy of a `reload -p`.
 *
 * Each is a file in the folder that the engine has for that container. The container cannot reach
 * that folder, it outlasts a reboot, and the engine deletes it along with the container. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define KEPT_LOCKDOWN "postern-lockdown" /* empty, so that a full disk has room for it */
#define KEPT_POLICY "postern-policy.json"

/* Returns 1, 0 or a negative errno. */
int kept_has_lockdown(const char *folder, struct error *error);
int kept_write_lockdown(const char *folder, struct error *error);

/* A kept policy is { "source": ..., "whole": true or false, "read_as": ... }. Unless it is whole,
 * its source has only files and documents. Reading gives NULL if there is none. */
int kept_read_policy(const char *folder, json_t **policy, struct error *error);
int kept_write_policy(const char *folder, const json_t *policy, struct error *error);

/* `name` is KEPT_LOCKDOWN or KEPT_POLICY. The file need not exist. */
int kept_remove(const char *folder, const char *name, struct error *error);

/* Waits until the changes are on the disk. */
void kept_sync(const char *folder);

/* As the API shows it: { "lockdown": true or false, "policy": [the names of its files] }. */
int kept_describe(const char *folder, json_t **description, struct error *error);
