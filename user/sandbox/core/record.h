/* What the next daemon needs to know of a sandbox, beside its slot and its policy. */
#pragma once

#include "sandbox/core/registry.h"

int record_write(const struct sandbox *sandbox, const json_t *source, __u32 epoch,
                 struct error *error);

/* Registers the sandbox in a slot, without its rules. */
int record_read(struct sandbox_manager *manager, __u32 index, struct sandbox **out,
                struct error *error);
