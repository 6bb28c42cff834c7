/* The sandboxes' side of the DNS service: which names resolve, and opening their addresses. */
#pragma once

#include "dns/service.h"
#include "sandbox/core/registry.h"

/* An address stays usable for its TTL, and for `least_life` at least. */
int lookups_start(__u64 least_life, struct error *error);
void lookups_stop(void);

struct dns_service *lookups_service(void);

/* Adds the addresses that the hosts file, and a container engine's, give to allowed names. */
void lookups_add_hosts(const struct sandbox *sandbox, const struct rules *rules,
                       struct bindings *bindings);
