/* Keeps the values of secrets out of the command of `run`, and out of its environment.
 *
 * The caller's process puts a mark in the place of each value, before it starts sudo or a daemon,
 * or tells the daemon of the command. The marks give way to the placeholders once those are known.
 */
#pragma once

#include "util/alloc.h"

/* `values` is { NAME: value }. Gives marked copies of `argv`
 * and `environ`, and overwrites each original that differs, since /proc shows those. */
void marks_put(const json_t *values, char **argv, char ***command, char ***environment);

/* `placeholders` is { NAME: placeholder }, or NULL. */
void marks_fill(const json_t *placeholders, char **command, char ***environment);
