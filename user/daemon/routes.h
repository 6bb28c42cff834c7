/* What the API does. Each handler ends its call, now or later. */
#pragma once

#include "daemon/call.h"

void route_create(struct call *call);
void route_delete(struct call *call);
void route_events(struct call *call);
