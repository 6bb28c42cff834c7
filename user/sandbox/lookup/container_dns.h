/* The names that a container engine serves itself. Nothing here is read from the container. */
#pragma once

#include "dns/service.h"
#include "sandbox/core/registry.h"

/* Checks what the API was told: { "hosts": { NAME: [ADDRESS] }, "search": [DOMAIN],
 * "resolver": ADDRESS }. */
int container_dns_check(json_t *engine, struct error *error);

void container_dns_each_host(const struct sandbox *sandbox, dns_host_visitor *visit, void *context);

/* For the DNS service's gate. */
void container_dns_servers(void *manager, __u32 id, const char *name, struct dns_servers *servers);
const char *container_dns_search(void *manager, __u32 id, size_t index);
