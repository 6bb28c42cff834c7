/* Saves an approved rule in a sandbox's policy file. */
#pragma once

#include "sandbox/core/registry.h"

struct save_target {
	char *path;
	json_t *rights; /* of the user who gave the policy, or NULL for root */
	bool mounted;   /* a `run` has the file mounted read-only, which a rename would undo */
};

/* Fails with -EINVAL if the policy has no file. */
int save_target_of(const struct sandbox *sandbox, struct save_target *target, struct error *error);
void save_target_clear(struct save_target *target);

/* These two are for a worker thread. */
int save_rule(const struct save_target *target, const struct rule *rule, struct error *error);

/* The policies differ by that allow rule at most, grants aside. */
bool save_adds_only(const struct policy *old, const struct policy *new, const struct rule *rule);
