#include "client/sandboxes.h"

#include <dirent.h>
#include <errno.h>
#include <event2/http.h>

#include "client/client.h"
#include "util/paths.h"
#include "util/text.h"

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

char *client_uri_encode(const char *text)
{
	char *encoded = evhttp_uriencode(text, -1, false);

	if (!encoded)
		abort();
	return encoded;
}

int client_call_sandbox(const char *method, const char *sandbox, const char *route,
                        const json_t *body, json_t **reply, struct error *error)
{
	AUTO_FREE char *encoded = client_uri_encode(sandbox);
	AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s%s", encoded, route);
	struct client_request request = { method, path, body, state_holds_sandboxes() };
	int result = *sandbox ? client_call(&request, reply, error) : -ECONNREFUSED;

	if (result == -ECONNREFUSED && (!*sandbox || !request.start_daemon))
		return fail(error, ENOENT, "there is no sandbox '%s'", sandbox);
	return result;
}

int client_list_sandboxes(json_t **reply, struct error *error)
{
	struct client_request request = { "GET", "/v1/sandboxes",
		                          .start_daemon = state_holds_sandboxes() };
	int result = client_call(&request, reply, error);

	if (result != -ECONNREFUSED || request.start_daemon)
		return result;
	*reply = json_pack("{s:[]}", "sandboxes");
	return 0;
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
