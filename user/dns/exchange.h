/* One query to the upstream servers, through c-ares: its retries, and TCP after truncation.
 *
 * Each exchange has a channel of its own. So it has a fresh source port, a refusal cannot be put
 * down to another query, and it can be dropped at any time. */
#pragma once

#include "dns/protocol.h"

struct dns_exchange;

/* Called once, from the loop, and may free the exchange. The size is zero after a failure. */
typedef void dns_exchange_done(const __u8 *response, size_t size, void *context);

/* NULL if there is no server, or c-ares cannot start. */
struct dns_exchange *dns_exchange_start(struct event_base *loop,
                                        const struct dns_daemon_ops *daemon,
                                        struct dns_servers servers, const __u8 *query, size_t size,
                                        dns_exchange_done *done, void *context);
void dns_exchange_free(struct dns_exchange *exchange);
