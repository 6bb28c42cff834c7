/* Connections to ask mode's stand-in addresses. The hooks steer them all to the relay, which holds
 * each until a rule allows its name and that name has been resolved. It is then judged as one to
 * the real address. */
#pragma once

#include "gateway/protocol.h"
#include "sandbox/core/registry.h"

enum hold_step {
	HOLD_REFUSE,
	HOLD_WAIT,
	HOLD_REDIRECT, /* judge it as a connection to `server` */
	HOLD_PASS,     /* judge it as it is: it is for no stand-in, or goes through the proxy */
};

struct hold_answer {
	enum hold_step step;
	int seconds; /* of HOLD_WAIT, at most */
	struct address server;
};

struct hold_answer held_answer(struct sandbox *sandbox, const struct gateway_call *call);

/* Logs the `allow` of such a connection, for a call that gets its permit. */
void held_log_release(struct sandbox *sandbox, const struct gateway_call *call);

/* It is such a stand-in, and no rule allows its name on that port. */
bool held_is_unlisted(const struct sandbox *sandbox, const struct endpoint *to);

/* Until when the rules allow the call's connection, or zero. */
__u64 held_allowed_until(const struct sandbox *sandbox, const struct gateway_call *call);

void held_forget(struct sandbox *sandbox);
