/* Trials of what Postern needs from the kernel. They attach nothing and leave nothing. */
#pragma once

#include "util/error.h"

/* Loads the real programs. Fails with -ENOEXEC if the verifier refuses one. */
int kernel_probe(struct error *error);

/* Something that a kernel may lack, and that Postern enforces without. */
struct kernel_feature {
	const char *name, *need;
	int (*probe)(struct error *error); /* needs root; -EPERM means that a right is missing */
	const char *effect, *fix;          /* of its lack */
};

/* Ends with an entry that has no name. */
extern const struct kernel_feature kernel_features[];

/* Tries each feature, and gives a sentence for each that is missing. */
json_t *kernel_feature_warnings(void);
