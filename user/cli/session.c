#include "cli/session.h"

#include <errno.h>
#include <string.h>

#include "util/file.h"
#include "util/text.h"

/* A daemon that keeps dying is left dead. The kernel enforces without it. */
#define MAX_RESTARTS 20

static void record(struct session *session, const char *line)
{
	AUTO_JSON json_t *event = json_loads(line, 0, NULL);

	if (!event) {
		session->summary.incomplete = true;
		return;
	}
	summary_add(&session->summary, event);
	if (!strcmp(json_text(event, "notice") ?: "", "detach"))
		session->ended = true;
	if (session->log >= 0 && !session->log_error) {
		AUTO_FREE char *whole = xasprintf("%s\n", line);

		session->log_error = -file_write_fd(session->log, whole, strlen(whole));
	}
}

static void record_arrived(struct session *session)
{
	for (char *line; (line = client_next_line(&session->events)); free(line))
		record(session, line);
}

static int subscribe(struct session *session, struct error *error)
{
	AUTO_FREE char *path =
		xasprintf("/v1/events?sandbox=%s&all=1", json_text(session->sandbox, "id"));
	struct client_request request = { "GET", path, .start_daemon = true };
	int result = client_open(&request, &session->events, error);

	if (!result)
		record_arrived(session);
	return result;
}

int session_begin(struct session *session, const json_t *wish, struct error *error)
{
	AUTO_JSON json_t *body = json_pack(
		"{s:b, s:O, s:s*, s:s*}", "run", true, "policy", json_object_get(wish, "policy"),
		"name", json_text(wish, "name"), "timeout", json_text(wish, "timeout"));
	struct client_request request = { "POST", "/v1/sandboxes", body, .start_daemon = true };
	int result = client_call(&request, &session->sandbox, error);

	if (result)
		return result;
	if (!json_text(session->sandbox, "id") || !json_text(session->sandbox, "cgroup"))
		return fail(error, EPROTO, "the daemon named no sandbox; is it another version?");
	return subscribe(session, error);
}

int session_fd(const struct session *session)
{
	return session->events.unread ? session->events.fd : -1;
}

/* Returns false, with the stream closed, at its end. */
static bool receive(struct session *session)
{
	if (client_receive(&session->events) > 0) {
		record_arrived(session);
		return true;
	}
	client_close(&session->events);
	session->summary.incomplete |= !session->ended;
	return false;
}

void session_read(struct session *session)
{
	struct error error;

	if (receive(session) || session->ended)
		return;
	if (++session->restarts > MAX_RESTARTS)
		complain("the daemon keeps ending; the policy holds, but look-ups will fail");
	else if (subscribe(session, &error))
		complain("the daemon has ended; the policy holds, but look-ups may fail: %s",
		         error.text);
}

int session_end(struct session *session, struct error *error)
{
	AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", json_text(session->sandbox, "id"));
	struct client_request request = { "DELETE", path, .start_daemon = true };
	int result = session->ended ? 0 : client_call(&request, NULL, error);

	if (result && result != -ENOENT) {
		session->summary.incomplete = true;
		return result;
	}
	while (session_fd(session) >= 0 && receive(session))
		;
	return 0;
}

void session_release(struct session *session)
{
	json_decref(session->sandbox);
	client_close(&session->events);
	summary_release(&session->summary);
}
