/* The sandboxes' side of the DNS service: which names resolve, and opening their addresses. */
#pragma once

#include "dns/service.h"
#include "sandbox/core/registry.h"

/* An address stays usable for its TTL, and for `min_ttl` at least. */
int lookups_start(struct sandbox_manager *manager, const struct dns_backend *backend, __u64 min_ttl,
                  struct error *error);
void lookups_stop(struct sandbox_manager *manager);

/* These pass on to the DNS service's calls of the same names. */
void lookups_datagram(struct sandbox_manager *manager, const struct dns_asker *asker,
                      const __u8 *query, size_t size, dns_reply *reply, void *context);
void lookups_stream(struct sandbox_manager *manager, const struct dns_asker *asker, int fd);
void lookups_forget(const struct sandbox *sandbox);
bool lookups_is_reading(const struct sandbox *sandbox);
bool lookups_drain(struct sandbox_manager *manager);

/* Why the resolver process ended, if it did in the last minute; or NULL. */
const char *lookups_recent_failure(const struct sandbox_manager *manager);

/* Binds the addresses that the hosts file, and a container engine's, give to allowed names. It
 * binds those of the proxy too, which closes them, and fails only if it cannot do that. */
int lookups_bind_hosts(const struct sandbox *sandbox, const struct rules *rules,
                       struct bindings *bindings);

/* Commits the sandbox again if the search list, its part of the hosts file or its proxy's addresses
 * have changed. */
void lookups_check_hosts(struct sandbox *sandbox);
