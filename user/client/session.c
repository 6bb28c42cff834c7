#include "client/session.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>
#include <sys/param.h>

#include "client/sandboxes.h"
#include "events/event_bus.h"
#include "util/file.h"
#include "util/text.h"

/* A daemon that keeps dying is not restarted for ever. The kernel enforces without it. */
#define MAX_RESTARTS 20

#define MAX_COMMAND_BYTES 1024

static void record(json_t *event, void *context)
{
	struct session *session = context;
	const char *notice = json_text(event, "notice") ?: "";

	if (!json_says(event, "sandbox_id", json_text(session->sandbox, "id")))
		return;

	/* A daemon that has adopted the sandbox repeats the attach notice, without its `seq`. */
	if (!strcmp(notice, "attach") && session->started)
		return;
	session->started = true;
	session->ended |= !strcmp(notice, "detach");
	session->on_event(event, session->context);
	if (session->log >= 0 && !session->log_error) {
		AUTO_FREE char *line = event_to_line(event);

		session->log_error = -file_write_fd(session->log, line, strlen(line));
	}
}

static int subscribe(struct session *session, struct error *error)
{
	AUTO_FREE char *path =
		xasprintf("/v1/events?sandbox=%s&all=1", json_text(session->sandbox, "id"));
	struct client_request request = { "GET", path, .start_daemon = true };

	session->events = (struct event_reader){ .deliver = record, .context = session };

	int result = client_open(&request, &session->events.stream, error);

	event_reader_drain(&session->events);
	return result;
}

static void catch_up(struct session *session)
{
	struct error error;

	if (event_reader_catch_up(&session->events, &error))
		complain("%s", error.text);
}

static void resume(struct session *session)
{
	AUTO_FREE char *query = xasprintf("sandbox=%s&all=1", json_text(session->sandbox, "id"));
	struct error error;

	if (!session->events.behind && ++session->restarts > MAX_RESTARTS) {
		complain("the daemon keeps ending; the policy holds, but look-ups will fail");
		return;
	}

	int result = event_reader_resume(&session->events, query, true, &error);

	catch_up(session);
	if (result && !session->ended)
		complain("the daemon has ended; the policy holds, but look-ups may fail: %s",
		         error.text);
}

/* The start of the command. If there is more, the last word ends in "...". */
static json_t *command_json(char **command)
{
	json_t *words = json_array();

	for (size_t room = MAX_COMMAND_BYTES; *command; command++) {
		if (!room || strlen(*command) > room) {
			AUTO_FREE char *start = text_clipped(room ? *command : "...", room);

			json_array_append_new(words, text_json(start));
			break;
		}
		json_array_append_new(words, text_json(*command));
		room -= MIN(room, strlen(*command) + 1);
	}
	return words;
}

static json_t *user_json(uid_t uid)
{
	const struct passwd *account = getpwuid(uid);

	return account ? text_json(account->pw_name) : json_sprintf("%u", uid);
}

/* A daemon of an earlier release may still be serving, and refuses newer keys in these words. One
 * that does not know "read_as" reads no secrets either. */
static bool is_too_new(int result, const struct error *error)
{
	return result == -EINVAL && text_starts_with(error->text, "the request does not fit");
}

static int create_sandbox(struct session *session, json_t *body, struct error *error)
{
	struct client_request request = { "POST", "/v1/sandboxes", body, .start_daemon = true };
	int result = client_call(&request, &session->sandbox, error);

	if (is_too_new(result, error) && !json_object_del(body, "read_as"))
		result = client_call(&request, &session->sandbox, error);
	if (!is_too_new(result, error))
		return result;
	if (json_object_get(body, "guard"))
		return fail(error, EPROTO,
		            "the running daemon is too old for --nested and --watch; restart it, "
		            "which keeps its sandboxes");
	json_object_del(body, "command");
	json_object_del(body, "user");
	return client_call(&request, &session->sandbox, error);
}

int session_begin(struct session *session, const json_t *spec, char **command, uid_t user,
                  struct error *error)
{
	AUTO_JSON json_t *body = json_pack(
		"{s:b, s:O, s:s*, s:s*, s:o, s:o, s:O*, s:O*, s:O*, s:O*}", "run", true, "policy",
		json_object_get(spec, "policy"), "name", json_text(spec, "name"), "timeout",
		json_text(spec, "timeout"), "command", command_json(command), "user",
		user_json(user), "watch", json_object_get(spec, "watch"), "guard",
		json_object_get(spec, "guard"), "secrets", json_object_get(spec, "secrets"),
		"read_as", json_object_get(spec, "read_as"));
	int result = create_sandbox(session, body, error);

	if (result)
		return result;
	if (!json_text(session->sandbox, "id") || !json_text(session->sandbox, "cgroup"))
		return fail(error, EPROTO, "the daemon named no sandbox; is it another version?");
	client_print_warnings();
	return subscribe(session, error);
}

int session_fd(const struct session *session)
{
	return event_reader_fd(&session->events);
}

void session_read(struct session *session)
{
	event_reader_receive(&session->events);
	if (session_fd(session) < 0 && !session->ended)
		resume(session);
}

int session_end(struct session *session, struct error *error)
{
	AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", json_text(session->sandbox, "id"));
	struct client_request request = { "DELETE", path, .start_daemon = true };
	int result = session->ended ? 0 : client_call(&request, NULL, error);

	if (result && result != -ENOENT) {
		session->incomplete = true;
		return result;
	}
	while (session_fd(session) >= 0)
		event_reader_receive(&session->events);

	/* The daemon that ended the sandbox need not be the one that streamed its events. */
	if (!session->ended)
		catch_up(session);
	session->incomplete = !session->ended || session->events.gap;
	return 0;
}

void session_release(struct session *session)
{
	json_decref(session->sandbox);
	event_reader_release(&session->events);
}
