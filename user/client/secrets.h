/* Collects the values of a policy's secrets, for a request to the daemon. */
#pragma once

#include "policy/policy.h"

/* Sets the request's "secrets" to the variables that the policy's secrets name, if there are any.
 * `environment` is like `environ`. With `required`, a variable that is not set is an error; a
 * reload needs only new ones, and the daemon knows which those are. */
int client_put_secrets(json_t *request, const struct policy *policy, char *const *environment,
                       bool required, struct error *error);

/* { NAME: value } of the request's "secrets", and of each secret whose file this process can read:
 * what a workload's variables and arguments must not hold. */
json_t *client_secret_values(const json_t *request, const struct policy *policy);
