/* A permit is the daemon's answer on one connection: which way it goes, and what its requests are
 * judged by. Like a hook's cached verdict, it holds while its word is the sandbox's. */
#pragma once

#include <jansson.h>

#include "policy/request.h"

/* After the first, each is stricter than the one before. */
enum way {
	WAY_REFUSE,
	WAY_DIRECT,  /* spliced to the server */
	WAY_TUNNEL,  /* spliced to the proxy, after a CONNECT */
	WAY_DECRYPT, /* spliced to HAProxy */
};

struct permit_secret {
	const char *placeholder, *value;
	const char *header; /* or NULL */
	bool exclusive;
};

struct permit {
	enum way way;
	__u64 word;
	__u64 refresh_at; /* when a secret's file may have changed, or FOREVER */
	__u64 until;      /* if not zero, the relay ends the connection then, as no hook can */
	bool redirects;   /* the client dialled a stand-in, and later calls are about `server` */
	struct address server; /* for HAProxy to connect to, unless there is an `authority` */
	const char *authority; /* NAME:PORT to ask the proxy for, or NULL */
	const char *login;     /* USER:PASSWORD for the proxy, or NULL */
	bool private;          /* a rule for this host needs `private: true` */
	struct request_rule *rules;
	size_t rule_count;
	struct permit_secret *secrets;
	size_t secret_count;
	json_t *json; /* holds the texts of a permit that was read */
};

json_t *permit_to_json(const struct permit *permit);

/* A malformed one refuses. */
void permit_from_json(json_t *json, struct permit *permit);

void permit_clear(struct permit *permit); /* for AUTO() */
