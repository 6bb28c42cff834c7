/* A sandbox as the API shows it. */
#pragma once

#include "policy/query.h"
#include "sandbox/core/registry.h"

json_t *status_summary(const struct sandbox *sandbox);

/* The summary with its rules, learned addresses, gaps and problems. */
json_t *status_in_full(struct sandbox *sandbox);

/* What is wrong with the daemon as a whole, in sentences. */
json_t *status_problems(void);

json_t *status_explain(const struct sandbox *sandbox, struct query *query);
