/* The process that made a connection to the API.
 *
 * SO_PEERCRED gives only its pid, and keeps giving it after the process has exited and another has
 * got that pid. So a pidfd pins the process, and whatever is read by pid counts only if the pidfd
 * shows afterwards that the process still exists.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Fills in `peer`, and returns a pidfd for it. `accept_time` is by clock_now(). Returns -ESRCH if
 * the process that connected is gone, or is outside this PID namespace. */
int peer_pin(int socket, __u64 accept_time, struct api_peer *peer);

/* The user and groups that it connected with, as {"uid", "gid", "groups"}; or NULL, with errno. */
json_t *peer_rights(int socket);

/* Whether the process still has its pid, as it does until it is reaped. */
bool peer_exists(int pidfd);
