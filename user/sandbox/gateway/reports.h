/* Turns what the relay reports into events. */
#pragma once

#include "gateway/protocol.h"
#include "sandbox/core/registry.h"

void reports_log(struct sandbox *sandbox, const struct gateway_call *call);

/* Logs a connection that was refused because part of the gateway is down. */
void reports_gateway_down(struct sandbox *sandbox, const struct gateway_call *call,
                          const char *detail);
