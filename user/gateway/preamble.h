/* What comes first on a connection, before the relay only copies bytes: the name that a client
 * presents, a PROXY header, or a CONNECT and its answer. This does no I/O. */
#pragma once

#include <event2/buffer.h>

#include "inspect/inspection.h"

enum preamble {
	PREAMBLE_MORE,
	PREAMBLE_DONE,
	PREAMBLE_INVALID,
};

/* Reads a TLS server name or a Host, with the hooks' own parsers. It starts as zeros. */
struct sniffer {
	struct parser_output output;
	struct hello hello;
	struct http http;
	enum check check;
};

/* Takes the next bytes of the stream. Once it is done, `output` has the name. */
enum preamble sniff(struct sniffer *sniffer, const __u8 *bytes, size_t size);

/* The PROXY protocol's header, version 2, tells HAProxy the server's address. The relay's number
 * for the connection is in the last four bytes of the client's, and comes back the same way. */
void proxy_header_write(struct evbuffer *out, __u32 connection, const struct address *server,
                        __u16 port);
__u32 proxy_connection_of(const void *client_address, size_t size);

/* Takes the header off `in`. */
enum preamble proxy_header_read(struct evbuffer *in, __u32 *connection);

/* `login` is USER:PASSWORD, or NULL. */
void connect_request_write(struct evbuffer *out, const char *authority, const char *login);

/* Takes the head of a proxy's answer off `in`. */
enum preamble connect_answer_read(struct evbuffer *in, int *status);
