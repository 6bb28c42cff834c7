/* The classes in the kernel. Equal ones are stored once. Any thread may call these. */
#pragma once

#include "policy/class.h"
#include "sandbox/tables/tables.h"

/* Gives the stored class that equals `class`, which stays the caller's. NULL gives NULL. */
int classes_hold(struct policy_tables *tables, const struct class *class,
                 const struct class **held);
void classes_drop(struct policy_tables *tables, const struct class *held);

/* Deletes the pages that an earlier daemon left and no class uses. */
void classes_sweep(struct policy_tables *tables);
