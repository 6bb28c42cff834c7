/* Adds a rule to the text of a policy file, and leaves all else in it as it was written. */
#pragma once

#include "policy/policy.h"

/* Text to put in before the byte at `offset`. */
struct insertion {
	size_t offset;
	char *text; /* the caller frees it; NULL if the file has the rule already */
};

/* Finds an insertion after which the file loads as before, but for that one more allow rule. */
int edit_add_rule(const char *path, const char *text, const struct rule *rule,
                  struct insertion *insertion, struct error *error);

/* The text with the insertion made. The caller frees it. */
NOT_NULL char *edit_apply(const char *text, const struct insertion *insertion);
