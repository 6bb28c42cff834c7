#include "gateway/preamble.h"

#include <arpa/inet.h>
#include <string.h>

#include "shared/address.h"
#include "util/base64.h"

#define PROXY_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"
#define PROXY_COMMAND 0x21 /* version 2, and a proxied connection */
#define PROXY_TCP4 0x11
#define PROXY_TCP6 0x21

/* Both addresses follow it, and then both ports. */
struct proxy_header {
	char signature[sizeof(PROXY_SIGNATURE) - 1];
	__u8 command, family;
	__be16 length;
};

enum preamble sniff(struct sniffer *sniffer, const __u8 *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (sniffer->output.skip) {
			sniffer->output.skip--;
			continue;
		}
		sniffer->check = sniffer->check
		                         ?: bytes[i] == TLS_HANDSHAKE ? CHECK_TLS
		                                                      : CHECK_HTTP;

		enum step step = sniffer->check == CHECK_TLS
		                         ? hello_step(&sniffer->hello, &sniffer->output, bytes[i])
		                         : http_step(&sniffer->http, &sniffer->output, bytes[i]);

		if (step != STEP_MORE)
			return step == STEP_NAME ? PREAMBLE_DONE : PREAMBLE_INVALID;
	}
	return PREAMBLE_MORE;
}

void proxy_header_write(struct evbuffer *out, __u32 connection, const struct address *server,
                        __u16 port)
{
	bool ipv4 = address_is_ipv4(server);
	size_t size = ipv4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	struct address client = { .words = { BE32(ALIAS_IPV6_NETWORK), 0, 0, htonl(connection) } };
	__be16 ports[] = { htons(1), htons(port) };
	struct proxy_header header = { .command = PROXY_COMMAND,
		                       .family = ipv4 ? PROXY_TCP4 : PROXY_TCP6,
		                       .length = htons(2 * size + sizeof(ports)) };

	memcpy(header.signature, PROXY_SIGNATURE, sizeof(header.signature));
	evbuffer_add(out, &header, sizeof(header));
	evbuffer_add(out, client.bytes + sizeof(client) - size, size);
	evbuffer_add(out, server->bytes + sizeof(*server) - size, size);
	evbuffer_add(out, ports, sizeof(ports));
}

__u32 proxy_connection_of(const void *client_address, size_t size)
{
	__be32 last = 0;

	if (size >= sizeof(last))
		memcpy(&last, (const char *)client_address + size - sizeof(last), sizeof(last));
	return ntohl(last);
}

enum preamble proxy_header_read(struct evbuffer *in, __u32 *connection)
{
	struct proxy_header header;

	if (evbuffer_copyout(in, &header, sizeof(header)) != sizeof(header))
		return PREAMBLE_MORE;

	size_t size =
		header.family == PROXY_TCP4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	size_t whole = sizeof(header) + ntohs(header.length);

	if (memcmp(header.signature, PROXY_SIGNATURE, sizeof(header.signature)) != 0 ||
	    header.command != PROXY_COMMAND || ntohs(header.length) < 2 * size)
		return PREAMBLE_INVALID;
	if (evbuffer_get_length(in) < whole)
		return PREAMBLE_MORE;
	*connection = proxy_connection_of(evbuffer_pullup(in, whole) + sizeof(header), size);
	evbuffer_drain(in, whole);
	return PREAMBLE_DONE;
}

void connect_request_write(struct evbuffer *out, const char *authority, const char *login)
{
	AUTO_FREE char *encoded = login ? base64_encode(login, strlen(login)) : NULL;

	evbuffer_add_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
	if (encoded)
		evbuffer_add_printf(out, "Proxy-Authorization: Basic %s\r\n", encoded);
	evbuffer_add_printf(out, "\r\n");
}

enum preamble connect_answer_read(struct evbuffer *in, int *status)
{
	struct evbuffer_ptr end = evbuffer_search(in, "\r\n\r\n", strlen("\r\n\r\n"), NULL);
	char line[sizeof("HTTP/1.1 200 ")] = "";

	if (end.pos < 0)
		return PREAMBLE_MORE;
	evbuffer_copyout(in, line, sizeof(line) - 1);
	evbuffer_drain(in, end.pos + strlen("\r\n\r\n"));
	return sscanf(line, "HTTP/1.%*1[01] %3d", status) == 1 ? PREAMBLE_DONE : PREAMBLE_INVALID;
}
