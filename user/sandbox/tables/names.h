/* The names behind the hashes by which the kernel knows them. */
#pragma once

#include <stddef.h>

#include "shared/postern.h"

struct known_name {
	__u64 hash;
	size_t users;
	char text[];
};

int names_hold(const char *text, struct known_name **held);
void names_drop(struct known_name *held);

/* NULL if no sandbox holds it. */
const char *names_text(__u64 hash);

/* Keeps an earlier daemon's names until the sweep: sandboxes that are yet to be adopted use them.
 */
void names_inherit(void);

/* Deletes those that an earlier daemon left. */
void names_sweep(void);
