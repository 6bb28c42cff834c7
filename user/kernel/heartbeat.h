/* The daemon's heartbeat, `settings.alive_until`. Until that time the hooks queue look-ups for a
 * daemon that is stalled or being replaced. After it, they fail them at once. */
#pragma once

#include "shared/postern.h"

#define HEARTBEAT (4 * SECOND)

void heartbeat_send(struct settings *settings, __u64 now);

/* Sends heartbeats from a thread until it is released, for a step that blocks the event loop for
 * seconds. If no thread can be started, it sends just one and gives NULL. */
struct heartbeat *heartbeat_keep(struct settings *settings, __u64 (*now)(void));
void heartbeat_release(struct heartbeat **heartbeat); /* for AUTO() */
