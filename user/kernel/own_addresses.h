/* Keeps the host's public addresses in the map by which the private guard covers them. */
#pragma once

#include <event2/event.h>

#include "shared/postern.h"
#include "util/error.h"

int own_addresses_start(struct event_base *loop, struct error *error);
void own_addresses_stop(void);

/* Takes a canonical address. */
bool own_addresses_have(const struct address *address);
