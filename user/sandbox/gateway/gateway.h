/* The sandboxes' side of the gateway: runs it while some policy needs it, and gives it the
 * connections that the hooks have steered. */
#pragma once

#include "gateway/service.h"
#include "sandbox/core/registry.h"

void gateway_start(struct sandbox_manager *manager, const struct sandbox_environment *environment);
void gateway_stop(struct sandbox_manager *manager);

/* Starts what a policy needs, before it is committed. */
int gateway_prepare(struct sandbox_manager *manager, const struct policy *policy,
                    struct error *error);

/* Call this once a sandbox enforces a new policy, or has been adopted. */
void gateway_follow(struct sandbox *sandbox);

/* Retires the gateway if no policy has needed it since the last tick. */
void gateway_tick(struct sandbox_manager *manager);

/* False if a connection has come since the last call. More may then be in a listener's backlog,
 * where the daemon's exit would reset them. */
bool gateway_is_drained(struct sandbox_manager *manager);

/* For a sandbox that ends. True once the gateway has delivered its last data, and its reports. */
bool gateway_flush(struct sandbox *sandbox);

/* The first ends the sandbox's connections, and the second only forgets it. */
void gateway_cut(const struct sandbox *sandbox);
void gateway_forget(struct sandbox *sandbox);

/* Why a process of the gateway ended, if one did in the last minute; or NULL. */
const char *gateway_recent_failure(const struct sandbox_manager *manager);
