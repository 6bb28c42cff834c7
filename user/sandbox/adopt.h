/* Taking over the sandboxes of an earlier daemon, from the pins and the state folder alone. */
#pragma once

#include "util/error.h"

/* Fails only on state from a newer Postern. A sandbox whose record is damaged is left enforcing. */
int adopt_all(struct error *error);
