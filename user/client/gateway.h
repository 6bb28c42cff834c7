/* What a workload needs to know of the daemon's gateway. Both functions start a daemon. */
#pragma once

#include "util/error.h"

/* The CA's certificates, as PEM. The caller frees them. */
int client_get_ca(char **certificates, struct error *error);

/* The daemon's proxy, as a source's "default_proxy". NULL if it has none, or cannot be asked. */
json_t *client_default_proxy(void);
