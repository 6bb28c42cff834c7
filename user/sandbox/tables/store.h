/* The files in the state folder, from which the next daemon takes over. A slot's word names two
 * of them. They are written whole before that word is stored, and removed after it is replaced. */
#pragma once

#include "sandbox/tables/tables.h"

enum store_kind {
	STORE_POLICY,  /* by the id of the rules; the epoch is zero */
	STORE_SANDBOX, /* by its id and its word's epoch */
	STORE_KINDS,
};

/* `text` is a JSON object, or NULL if memory was short. */
int store_write(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch,
                const char *text, struct error *error);

/* Gives the content in the current version, whichever older one the file has. */
int store_read(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch,
               json_t **object, struct error *error);
bool store_has(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch);
void store_remove(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch);

/* Removes the files that are not live, and any that was never finished. */
void store_sweep(const struct policy_tables *tables, enum store_kind kind,
                 bool (*is_live)(__u32 id, __u32 epoch, void *context), void *context);
