/* Masks what a sandbox can hide in a name: everything left of the registrable domain. It masks
 * the path of a request too. */
#pragma once

#include "util/alloc.h"

#define REDACTED "[redacted]"

/* Changes the event in place, in every field that can carry a name, known or not. */
void redact_event(json_t *event);
