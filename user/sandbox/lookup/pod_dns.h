/* Which servers answer a pod's look-ups. The cluster's are trusted, and the pod's own are not. */
#pragma once

#include "dns/service.h"
#include "sandbox/core/registry.h"

/* `servers` comes with those that any other sandbox would use. */
void pod_dns_servers(struct sandbox *sandbox, const char *name, struct dns_servers *servers);

/* For the DNS service's gate. */
const struct search_list *pod_dns_search(void *manager, __u32 id);

/* The gate's `may_follow`. */
bool pod_dns_may_follow(void *manager, const struct dns_asker *asker, const char *name,
                        const char *target);
