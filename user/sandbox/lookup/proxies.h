/* The addresses of the proxies that policies name: one cache for all sandboxes. The resolver
 * process looks them up, for an asker that is no sandbox and may resolve nothing else. */
#pragma once

#include "dns/service.h"
#include "sandbox/core/registry.h"

#define PROXIES_ASKER 0 /* no sandbox has this id */

/* Gives the addresses, IPv4 first, and returns their count: zero if none is known yet. They are
 * valid until the loop runs again. After their TTL, this also has them looked up afresh. */
size_t proxies_addresses(struct sandbox_manager *manager, const struct proxy *proxy,
                         const struct address **addresses);

typedef void proxies_done(int result, const struct error *error, void *context);

/* Calls `done` once the policy's proxy has an address, or has failed to get one. That may be before
 * this returns. The policy must last until then. */
void proxies_resolve(struct sandbox_manager *manager, const struct policy *policy,
                     proxies_done *done, void *context);

/* For when the daemon stops: fails the calls above that wait, and any later one that would. */
void proxies_stop_waiting(struct sandbox_manager *manager);

/* These last longer than the DNS service. */
void proxies_start(struct sandbox_manager *manager);
void proxies_stop(struct sandbox_manager *manager);

/* The rest is for lookups.c. */

void proxies_use_service(struct sandbox_manager *manager, const struct dns_backend *backend,
                         struct dns_service *service);

/* As proxies_addresses(), for a policy that the sandbox has or is about to get. Gives none unless
 * it has a proxy with a name. When they change, the sandbox is put on DUE_HOSTS_CHECK. */
size_t proxies_follow(const struct sandbox *sandbox, const struct policy *policy,
                      const struct address **addresses);

void proxies_forget(const struct sandbox *sandbox);
void proxies_refresh_all(struct sandbox_manager *manager);

/* The DNS gate's `terms` and `resolved`, for PROXIES_ASKER. */
bool proxies_are_asking(const struct sandbox_manager *manager, const char *name);
void proxies_note_answer(struct sandbox_manager *manager, const char *name,
                         const struct address *addresses, size_t count, __u32 ttl);
