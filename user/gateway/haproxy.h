/* The host's own HAProxy, which decrypts. Its configuration holds nothing of any policy: it asks
 * the relay about each request. It has a user of its own, and the gateway's folder as its root. */
#pragma once

#include "util/error.h"
#include "util/supervised.h"

/* The list, empty at first, to which the relay adds certificates. */
#define HAPROXY_CERTIFICATES "certificates"

/* The client's address, the termination state, the status, both connections' errors, and
 * OpenSSL's on the server's. */
#define HAPROXY_LOG_FORMAT "%ci %ts %ST %[fc_err] %[bc_err] %[ssl_bc_err_str]"

/* Fails, and says what to install, if there is none. */
int haproxy_find(const char **path, struct error *error);

/* `log` is for its failures. `lifeline` is the read end of a pipe, and HAProxy is killed when the
 * other end is closed. So it never outlasts the relay, with or without a daemon. */
int haproxy_start(struct supervised *child, const char *folder, uid_t user, int log, int lifeline);

/* Has HAProxy check the configuration. */
int haproxy_probe(struct error *error);
