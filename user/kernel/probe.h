/* Probes for the kernel features that Postern uses. They attach nothing and leave nothing
 * behind. */
#pragma once

#include "util/error.h"

/* Loads the real programs. Fails with -ENOEXEC if the verifier refuses one. */
int kernel_probe(struct error *error);

/* An optional kernel feature: Postern still enforces policies without it. */
struct kernel_feature {
	const char *name, *need;
	int (*probe)(struct error *error); /* needs root; -EPERM means that a right is missing */
	const char *effect, *fix;          /* what happens without the feature, and how to get it */
};

/* Ends with an entry that has no name. */
extern const struct kernel_feature kernel_features[];

/* Probes each feature, and returns an array with a warning for each that is missing. */
json_t *kernel_feature_warnings(void);
