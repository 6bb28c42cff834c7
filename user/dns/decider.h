/* The daemon's decisions on look-ups. It sees names only as checked text, and reads no message. */
#pragma once

#include "dns/denials.h"
#include "dns/protocol.h"

struct dns_decider {
	struct dns_gate gate;
	struct dns_config config;
	struct table hosts;
	struct dns_watch *config_watch, *hosts_watch;
	struct event *hosts_notice;
	struct dns_denials denials;
	struct table offers; /* the servers that recent decisions named, by struct dns_endpoint */
};

void dns_decider_start(struct dns_decider *decider, struct event_base *loop,
                       const struct dns_gate *gate, const struct dns_files *files);
void dns_decider_stop(struct dns_decider *decider);

/* With `report`, a denied name is logged. */
void dns_decide(struct dns_decider *decider, const struct dns_asker *asker, const char *name,
                bool report, struct dns_decision *decision);

/* As the gate's `resolved`, but -EPERM unless the sandbox may look the name up now. A local name
 * that needs no rule keeps its addresses, and none is opened. */
int dns_decider_open(struct dns_decider *decider, const struct dns_asker *asker, const char *name,
                     struct address *addresses, size_t *count, __u32 ttl);

/* Logs a record in the answer for `name`, if its target is indeed denied or audited. */
void dns_decider_withheld(struct dns_decider *decider, const struct dns_asker *asker,
                          const char *name, const char *target, __u16 port);

/* The gate's `generation`. Zero also while a look-up could release a denial that is held back. */
__u64 dns_decider_generation(const struct dns_decider *decider, __u32 sandbox);

/* Returns a socket, or -EPERM unless a recent decision named the server. */
int dns_decider_connect(const struct dns_decider *decider, const struct dns_endpoint *server,
                        int type);

void dns_decider_each_host(struct dns_decider *decider, dns_host_visitor *visit, void *context);
