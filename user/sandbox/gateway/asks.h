/* Ask mode's requests. A request is a name and a port that a sandbox has tried to reach, and that
 * waits for a person. The relay holds its connections meanwhile: see held.h. */
#pragma once

#include "gateway/protocol.h"
#include "sandbox/core/registry.h"

/* Gives a job to the relays, and takes it over. */
typedef void asks_broadcast(const struct sandbox_manager *manager, json_t *job);

/* A request waits that long, or with zero for a minute. */
void asks_start(struct sandbox_manager *manager, __u64 wait, asks_broadcast *broadcast);
void asks_stop(struct sandbox_manager *manager);

/* Adds a connection that no rule allows to its request, which may be new. Returns how long it may
 * wait, or zero after logging its denial. */
__u64 asks_join(struct sandbox *sandbox, const char *name, const struct gateway_call *call);

/* Its client has given up. The request stays, so that an approval serves the next attempt. */
void asks_leave(const struct sandbox *sandbox, const struct gateway_call *call);

/* For after a change. Ends the requests that the policy now allows or forbids, and returns how many
 * it allows. `details` go into their notices, and may be NULL. */
size_t asks_review(struct sandbox *sandbox, json_t *details);

void asks_log_approval(const struct sandbox *sandbox, const char *entry, json_t *details);

/* Has the relay ask again about the sandbox's connections that the hooks do not judge. */
void asks_recheck(const struct sandbox *sandbox);

/* These end requests as denials, with the reason in their notices. */
void asks_expire(struct sandbox *sandbox, const char *why);
void asks_expire_all(struct sandbox_manager *manager, const char *why);

void asks_forget(struct sandbox *sandbox);

/* The file that an approval is saved in, or NULL. */
const char *asks_policy_file(const struct sandbox *sandbox);
