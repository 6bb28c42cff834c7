/* The API's request handlers. Each replies to its call and frees it, at once or from a callback. */
#pragma once

#include "daemon/call.h"

/* create.c */
void route_create(struct call *call);
void route_put(struct call *call);

/* sandboxes.c */
void route_scan(struct call *call);
void route_delete(struct call *call);
void route_status(struct call *call);
void route_explain(struct call *call);
void route_orphan_status(struct call *call, struct orphan *orphan);
void route_orphan_delete(struct call *call, struct orphan *orphan);

/* changes.c */
void route_reload(struct call *call);
void route_grant(struct call *call);
void route_revoke(struct call *call);
void route_lockdown(struct call *call);
void route_lift(struct call *call);

/* reload_check() refuses the call unless its body is fit for reload_submit(). */
bool reload_check(struct call *call);
void reload_submit(const struct call *call, struct sandbox *sandbox, sandbox_done *done,
                   void *context);

/* answers.c */
void route_pending(struct call *call);
void route_approve(struct call *call);
void route_refuse(struct call *call);

/* selection.c */
void route_list(struct call *call);
void route_reload_selected(struct call *call);
void route_lockdown_selected(struct call *call); /* DELETE lifts it */

/* stream.c */
void route_events(struct call *call);

/* history.c */
void route_history(struct call *call);

/* daemon.c */
void route_daemon(struct call *call);
void route_ca(struct call *call);

/* metrics.c */
void route_metrics(struct call *call);
