/* The names that a container engine serves itself. Nothing here is read from the container. */
#pragma once

#include "dns/service.h"
#include "sandbox/core/registry.h"

/* Checks what the API was told: { "hosts": { NAME: [ADDRESS] }, "search": [DOMAIN],
 * "resolver": ADDRESS }. */
int engine_vet(json_t *engine, struct error *error);

void engine_each_host(const struct sandbox *sandbox, dns_host_visitor *visit, void *context);

/* For the DNS service's gate. */
void engine_servers(__u32 id, const char *name, struct dns_servers *servers);
const char *engine_search(__u32 id, size_t index);
