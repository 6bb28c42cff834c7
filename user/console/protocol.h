/* The messages between `postern ui`, which is root, and its jail, which speaks HTTP. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "shared/postern.h"
#include "util/error.h"

#define HTTP_FORBIDDEN 403
#define HTTP_BAD_GATEWAY 502

#define CONSOLE_TOKEN_LENGTH 32

/* How many requests may wait for the daemon. The jail's socket has room for that many replies. */
#define CONSOLE_MAX_WAITING 32

/* The jail's first job. The listening socket comes with it. */
struct console_setup {
	char token[CONSOLE_TOKEN_LENGTH + 1];
	char host[HOST_NAME_MAX + 1];
	bool read_only;
};

/* The jail's calls. */
struct console_call {
	enum {
		CONSOLE_ADMIT,   /* may `client` connect? The answer is a bool */
		CONSOLE_FORWARD, /* send a request to the daemon. A console_reply follows */
	} kind;
	struct endpoint client;
	__u32 ticket;
	char method[8], path[2048], body[4096];
};

/* Each later job. If `status` is zero, a socket comes with it, which has the daemon's reply. */
struct console_reply {
	__u32 ticket;
	int status;
	struct error error;
};
