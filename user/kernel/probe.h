/* Trials of what Postern needs from the kernel. They attach nothing and leave nothing. */
#pragma once

#include "util/error.h"

/* Loads the real programs. */
int kernel_probe(struct error *error);

/* Aborts a socket of its own, as the daemon does to cut a connection. */
int kernel_probe_abort(struct error *error);
