/* Reports denied look-ups, and tells those that a program meant from those that its resolver
 * library made up on the way.
 *
 * STEM.SEARCH-DOMAIN is noise if STEM is allowed, or is asked for just before or after it, and
 * _service._protocol.NAME is noise if NAME is asked for just after it. A search for a short name
 * that ends with an address makes noise of its other steps. So the report of such a name
 * may be held back for a moment. None is ever dropped. */
#pragma once

#include "dns/files.h"
#include "dns/service.h"

struct dns_denials {
	struct event_base *loop;
	const struct dns_gate *gate;
	const struct dns_config *config;
	struct table sandboxes; /* those with a recent denial */
};

/* Takes the name as it was asked. */
void dns_denials_report(struct dns_denials *denials, const struct dns_asker *asker,
                        const char *asked);

/* Reports the denied target of a record in the answer for `asked`. */
void dns_denials_report_target(struct dns_denials *denials, const struct dns_asker *asker,
                               const char *asked, const char *target, __u32 service);

/* A look-up of the name may go on, and then it found addresses. */
void dns_denials_note_attempt(struct dns_denials *denials, const struct dns_asker *asker,
                              const char *name);
void dns_denials_note_answer(struct dns_denials *denials, const struct dns_asker *asker,
                             const char *name);

bool dns_denials_are_held(const struct dns_denials *denials, __u32 sandbox);

/* Both report what is still held back. */
void dns_denials_forget(struct dns_denials *denials, __u32 sandbox);
void dns_denials_clear(struct dns_denials *denials);
