/* The classes in the kernel. Equal ones are stored once. Any thread may call these. */
#pragma once

#include "policy/class.h"

/* Gives the stored class that equals `class`, which stays the caller's. NULL gives NULL. */
int classes_hold(const struct class *class, const struct class **held);
void classes_drop(const struct class *held);

/* Keeps an earlier daemon's pages until the sweep: sandboxes that are yet to be adopted use them.
 */
void classes_inherit(void);

/* Deletes the pages that an earlier daemon left. */
void classes_sweep(void);
