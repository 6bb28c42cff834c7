/* Does what the hooks ask of the daemon: answers queries, and aborts refused connections. */
#pragma once

#include "sandbox/core/registry.h"

int requests_start(struct sandbox_manager *manager, struct error *error);
void requests_stop(struct sandbox_manager *manager);

/* A daemon that stops writes its unanswered queries to the state folder, and the next one answers
 * them once it has adopted the sandboxes. Later queries wait in the kernel's ring. */
void requests_save(const struct sandbox_manager *manager);
void requests_restore(struct sandbox_manager *manager);

/* Makes new connections for DNS over TCP wait for the next daemon. */
void requests_divert_streams(const struct sandbox_manager *manager);

/* Whether the rings hold any of the sandbox's. */
bool requests_are_waiting(const struct sandbox *sandbox);
