/* What the daemon and the relay say to each other. A relay outlives its daemon, so a later build
 * may be on the other end: a change here, or to `struct slot`, needs a new GATEWAY_PROTOCOL.
 *
 * The daemon sends jobs as JSON. The relay sends calls of a fixed size, and the daemon checks each
 * against the sandbox's policy. The daemon keeps nothing for a connection, so the next daemon can
 * answer for it too. */
#pragma once

#include <jansson.h>

#include "shared/postern.h"

#define GATEWAY_PROTOCOL 1
#define GATEWAY_PROCESS_NAME "postern-gateway"

/* The relay's descriptors. */
enum {
	RELAY_DAEMON,   /* connected to the daemon that started it */
	RELAY_LOG,      /* a socket, to which HAProxy logs failures */
	RELAY_ERRORS,   /* standard error */
	RELAY_SLOTS,    /* the map */
	RELAY_LIFELINE, /* a pipe that is never written: see haproxy_start() */
	RELAY_CONTROL,  /* the listeners: for later daemons, */
	RELAY_AGENT,    /* for HAProxy's questions about requests, */
	RELAY_TUNNEL,   /* and for its connections that go through a proxy */
	RELAY_FDS,
};

/* The sockets in a gateway's folder. HAProxy listens on the last three. */
#define SOCKET_CONTROL "control"
#define SOCKET_AGENT "agent"
#define SOCKET_TUNNEL "tunnel"
#define SOCKET_TLS "tls"
#define SOCKET_HTTP "http"
#define SOCKET_ADMIN "admin"

/* From the daemon. A job has a "kind", and the "connection" of the call that it answers.
 *
 *   connection   "from", a `struct gateway_source` in base64, and "sniff", an `enum sniffing`. It
 *                comes with the client's socket
 *   permit       see permit.h. It comes with a socket, unless it refuses or renews
 *   certificate  "pem", unless it refuses. It comes with a socket to HAProxy's runtime API
 *   hold         the answer is not known yet: wait for up to "seconds", and then reset
 *   recheck      "sandbox" asks again for its held connections and its outdated permits
 *   drop         reset the connections of "sandbox" that are held for "address" and "port"
 *   restarted    HAProxy has lost its certificates
 *   forget       "sandbox" has ended. With "flush", its clients have all closed
 *   retire       no more connections will come: exit after the last
 *   quit         this daemon speaks another protocol. This job never changes */
#define GATEWAY_MAX_JOB (2 << 20)

/* Whether the relay reads the name that a connection presents, before it asks for a permit. */
enum sniffing {
	SNIFF_NEVER,
	SNIFF_BRIEFLY, /* the server may be the one to speak first */
	SNIFF_ALWAYS,
};

/* Who connects, and where to. */
struct gateway_source {
	struct steered steered;
	__u32 slot;
	__u8 in_own_netns; /* the client shares the daemon's loopback */
	__u8 pad[3];
};

/* From the relay */

enum gateway_call_kind {
	GATEWAY_OPEN,        /* asks for a permit, with a socket */
	GATEWAY_RENEW,       /* for a permit alone */
	GATEWAY_TUNNEL,      /* for a permit, with a socket to the proxy, on behalf of HAProxy */
	GATEWAY_CERTIFICATE, /* for the name's certificate */

	GATEWAY_REQUEST,   /* reports a request: `reason` unless it is allowed */
	GATEWAY_FAILED,    /* the server or the proxy could not be reached: `detail` */
	GATEWAY_UNTRUSTED, /* the client gave up the TLS handshake */
	GATEWAY_SHED,      /* the sandbox has too many connections */
	GATEWAY_LOST,      /* `number` denials could not be reported */
	GATEWAY_FORGOTTEN, /* the sandbox has no connection left, and all its reports are sent */
	GATEWAY_ABANDONED, /* a held connection has ended */
	GATEWAY_CALL_KINDS,
};

/* The texts end with a NUL, and hold any other bytes. */
struct gateway_call {
	__u32 kind, connection;
	struct gateway_source from;
	__u64 word;   /* of the permit that judged a request */
	__u32 number; /* of failed attempts to connect; or of the rule that decided, from one on */
	__u8 check;   /* how the connection presented `name`, or CHECK_NONE */
	__u8 outcome, reason;
	__u8 pad;
	char name[NAME_SIZE];
	char method[32], path[512];
	char item[600]; /* of `http`, that would allow the request */
	char detail[256];
};
