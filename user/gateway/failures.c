/* HAProxy logs a line for each failure, in the format HAPROXY_LOG_FORMAT. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "gateway/preamble.h"
#include "gateway/relay.h"
#include "util/net.h"
#include "util/text.h"

/* Of HAProxy's codes for a connection's error: see fc_err_str in its manual. */
#define WRONG_NAME_ERROR 33
#define HANDSHAKE_ERROR 34

#define LINES_PER_TURN 256

struct failure {
	char client[INET6_ADDRSTRLEN];
	char state[3]; /* who ended the request, and at which stage */
	int status, client_error, server_error;
	const char *tls_error;
};

static bool parse(const char *line, struct failure *failure)
{
	char client_error[8], server_error[8];
	int end = 0;

	if (sscanf(line, "%45s %2s %d %7s %7s %n", failure->client, failure->state,
	           &failure->status, client_error, server_error, &end) != 5)
		return false;
	failure->client_error = strtol(client_error, NULL, 10);
	failure->server_error = strtol(server_error, NULL, 10);
	failure->tls_error = line + end;
	return true;
}

static void deny(struct gateway_call *call, enum reason reason, const char *detail)
{
	call->kind = GATEWAY_REQUEST;
	call->outcome = OUTCOME_DENY;
	call->reason = reason;
	snprintf(call->detail, sizeof(call->detail), "%s", detail);
}

/* False for what is none of the gateway's doing, such as a server's own error. */
static bool describe(const struct failure *failure, bool proxied, struct gateway_call *call)
{
	bool connecting = failure->state[1] == 'C' && strchr("Ss", failure->state[0]);

	if (failure->client_error == HANDSHAKE_ERROR) {
		call->kind = GATEWAY_UNTRUSTED;
	} else if (connecting && failure->server_error == WRONG_NAME_ERROR) {
		deny(call, REASON_CERTIFICATE, "the server's certificate is for another name");
	} else if (connecting && strstr(failure->tls_error, "certificate verify failed")) {
		deny(call, REASON_CERTIFICATE,
		     "the host's trust store does not verify the server's certificate");
	} else if (connecting && text_starts_with(failure->tls_error, "error:")) {
		snprintf(call->detail, sizeof(call->detail), "TLS failed: %s", failure->tls_error);
	} else if (connecting && !proxied) { /* a tunnel reports its own failure */
		snprintf(call->detail, sizeof(call->detail), "cannot connect: %s",
		         failure->state[0] == 's' ? "timed out" : "refused, or unreachable");
	} else if (failure->status == 429 && !strcmp(failure->state, "PR")) {
		call->kind = GATEWAY_SHED;
	} else if (failure->status == 400 && !strcmp(failure->state, "PR")) {
		deny(call, REASON_REQUEST, "it is malformed");
	} else {
		return false;
	}
	return true;
}

static void report(struct relay *relay, const char *line)
{
	struct failure failure;
	struct address client;

	if (!parse(line, &failure) || !address_parse(failure.client, &client))
		return;

	const struct connection *connection =
		connection_by_id(relay, proxy_connection_of(&client, sizeof(client)));

	if (!connection)
		return;

	struct gateway_call call = call_about(connection, GATEWAY_FAILED);

	if (describe(&failure, connection->proxied, &call))
		relay_report(relay, &call);
}

void failures_read(struct relay *relay)
{
	char line[1024];

	for (int left = LINES_PER_TURN; left; left--) {
		ssize_t size = read(RELAY_LOG, line, sizeof(line) - 1);

		if (!size)
			event_del(relay->log);
		if (size <= 0)
			return;
		line[size] = '\0';
		line[strcspn(line, "\n")] = '\0';
		report(relay, line);
	}
}
