#include "client/sandboxes.h"

#include <dirent.h>
#include <errno.h>
#include <event2/http.h>
#include <unistd.h>

#include "client/client.h"
#include "events/labels.h"
#include "util/paths.h"
#include "util/text.h"

#define SANDBOXES_PER_PAGE 500

static bool state_holds_sandboxes(void)
{
	DIR *state = opendir(paths()->state);
	bool found = false;

	if (!state)
		return false;
	for (const struct dirent *entry; !found && (entry = readdir(state));)
		found = text_starts_with(entry->d_name, "sandbox-") &&
		        text_ends_with(entry->d_name, ".json");
	closedir(state);
	return found;
}

/* Either the records or the pinned maps may have been lost. */
static bool sandboxes_are_left(void)
{
	AUTO_FREE char *settings = xasprintf("%s/settings", paths()->pins);

	return !access(settings, F_OK) || state_holds_sandboxes();
}

char *client_uri_encode(const char *text)
{
	char *encoded = evhttp_uriencode(text, -1, false);

	if (!encoded)
		abort();
	return encoded;
}

/* Returns -ENODATA if there is neither a daemon nor a sandbox. The state folder may be large, so it
 * is read only if no daemon answers. */
static int call_if_any(struct client_request request, json_t **reply, struct error *error)
{
	int result = client_call(&request, reply, error);

	if (result != -ECONNREFUSED)
		return result;
	request.start_daemon = sandboxes_are_left();
	return request.start_daemon ? client_call(&request, reply, error) : -ENODATA;
}

int client_call_sandbox(const char *method, const char *sandbox, const char *route,
                        const json_t *body, json_t **reply, struct error *error)
{
	AUTO_FREE char *encoded = client_uri_encode(sandbox);
	AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s%s", encoded, route);
	struct client_request request = { method, path, .body = body };
	int result = *sandbox ? call_if_any(request, reply, error) : -ENODATA;

	return result == -ENODATA ? fail(error, ENOENT, "there is no sandbox '%s'", sandbox)
	                          : result;
}

/* Takes over the path, which has its '?' already. */
static char *with_labels(char *path, const json_t *selector)
{
	const json_t *value;
	const char *key;

	json_object_foreach((json_t *)selector, key, value) {
		AUTO_FREE char *label = xasprintf("%s=%s", key, json_string_value(value));
		AUTO_FREE char *encoded = client_uri_encode(label), *before = path;

		path = xasprintf("%s%slabel=%s", before, text_ends_with(before, "?") ? "" : "&",
		                 encoded);
	}
	return path;
}

static char *page_path(const json_t *selector, const char *cursor)
{
	return with_labels(xasprintf("/v1/sandboxes?limit=%d%s%s", SANDBOXES_PER_PAGE,
	                             cursor ? "&cursor=" : "", cursor ?: ""),
	                   selector);
}

int client_list_pending(const char *sandbox, const json_t *selector, json_t **reply,
                        struct error *error)
{
	AUTO_FREE char *encoded = client_uri_encode(sandbox ?: "");
	AUTO_FREE char *path = with_labels(
		xasprintf("/v1/pending?%s%s", sandbox ? "sandbox=" : "", encoded), selector);
	int result = call_if_any((struct client_request){ "GET", .path = path }, reply, error);

	if (result != -ENODATA)
		return result;
	if (sandbox)
		return fail(error, ENOENT, "there is no sandbox '%s'", sandbox);
	*reply = json_pack("{s:[]}", "requests");
	return 0;
}

/* Replaces the page by the one after it. */
static int next_page(const json_t *selector, json_t **page, struct error *error)
{
	AUTO_JSON json_t *previous = TAKE(*page);
	AUTO_FREE char *path = page_path(selector, json_text(previous, "next"));
	int result = call_if_any((struct client_request){ "GET", .path = path }, page, error);

	return result == -ENODATA ? 0 : result;
}

int client_list_sandboxes(const json_t *selector, json_t **reply, struct error *error)
{
	AUTO_JSON json_t *sandboxes = json_array(), *page = NULL;
	json_t *sandbox;
	size_t i;

	do {
		int result = next_page(selector, &page, error);

		if (result)
			return result;
		/* A daemon of release 0.1.0 ignores the parameters, and lists every sandbox. */
		json_array_foreach(json_object_get(page, "sandboxes"), i, sandbox)
			if (labels_match(selector, json_object_get(sandbox, "labels")))
				json_array_append(sandboxes, sandbox);
	} while (json_text(page, "next"));
	*reply = json_pack("{s:O}", "sandboxes", sandboxes);
	return 0;
}

int client_count_orphans(size_t *count, struct error *error)
{
	struct client_request request = { "GET", "/v1/status", .start_daemon = false };
	AUTO_JSON json_t *status = NULL;
	int result = client_call(&request, &status, error);

	*count = json_integer_value(json_object_get(status, "orphans"));
	if (result != -ECONNREFUSED)
		return result;
	return sandboxes_are_left() ? fail(error, ECONNREFUSED,
	                                   "no daemon runs, and the last one left sandboxes behind")
	                            : 0;
}

void client_print_warnings(void)
{
	struct client_request request = { "GET", "/v1/status", .start_daemon = false };
	AUTO_JSON json_t *status = NULL;
	const json_t *warning;
	struct error error;
	size_t i;

	if (client_call(&request, &status, &error))
		return;
	json_array_foreach(json_object_get(status, "warnings"), i, warning)
		complain("warning: %s", json_string_value(warning) ?: "");
}
