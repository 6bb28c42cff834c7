/* The text of the names that the BPF programs know only by their hashes. */
#pragma once

#include "sandbox/tables/tables.h"

struct known_name {
	__u64 hash;
	size_t users;
	char text[];
};

__u64 names_hash(const struct policy_tables *tables, const char *text);

int names_hold(struct policy_tables *tables, const char *text, struct known_name **held);
void names_drop(struct policy_tables *tables, struct known_name *held);

/* NULL if no sandbox holds it. */
const char *names_text(const struct policy_tables *tables, __u64 hash);

/* Deletes the names that an earlier daemon left and no sandbox holds. */
void names_sweep(struct policy_tables *tables);
