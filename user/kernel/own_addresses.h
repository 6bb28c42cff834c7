/* Keeps the map `own_addresses` equal to the host's public addresses, so that the private guard
 * covers them too. */
#pragma once

#include <event2/event.h>

#include "shared/postern.h"
#include "util/error.h"

int own_addresses_start(struct event_base *loop, struct error *error);
void own_addresses_stop(void);

/* Whether a canonical address is one of the host's public addresses. */
bool own_addresses_have(const struct address *address);

/* The same for any address of the host, private ones too. True if they cannot be listed. */
bool node_addresses_have(const struct address *address);
