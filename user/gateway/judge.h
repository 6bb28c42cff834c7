/* Judges one request on a decrypted connection. This does no I/O. */
#pragma once

#include "gateway/permit.h"
#include "gateway/spop.h"

/* The server that a connection leads to. */
struct origin {
	const char *name; /* as the connection presented it */
	__u16 port;
	bool tls;
};

struct swap {
	char *header, *value;
};

/* Audit mode is applied afterwards, so a request that is denied may have swaps. */
struct judgement {
	bool allowed;
	enum reason reason;
	const struct request_rule *rule; /* the one that decided, or NULL */
	char *detail;                    /* why no rule could allow it, or NULL */
	char *method, *url;
	const char *target; /* the part of `url` from its path on */
	const char *judged; /* the method that decided: `method`, or one that overrides it */
	char *override;
	struct swap *swaps;
	size_t swap_count;
};

void judge_request(const struct permit *permit, const struct origin *origin,
                   const struct spop_frame *request, __u64 now, struct judgement *judgement);
void judgement_clear(struct judgement *judgement); /* for AUTO() */

/* The `http` item that would allow a denied request, or NULL. The caller frees it. */
char *judgement_item(const struct judgement *judgement);

/* What a person or an agent is told of a denial, in one line. The caller frees it. */
char *judgement_explain(const struct judgement *judgement, const struct permit *permit,
                        const struct origin *origin);
