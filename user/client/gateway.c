#include "client/gateway.h"

#include <errno.h>

#include "client/client.h"
#include "util/text.h"

int client_get_ca(char **certificates, struct error *error)
{
	struct client_request request = { "GET", "/v1/ca", .start_daemon = true };
	AUTO_JSON json_t *reply = NULL;
	int result = client_call(&request, &reply, error);

	if (result && result != -ENOENT)
		return result;
	if (!json_text(reply, "certificate"))
		return fail(
			error, EPROTO,
			"the running daemon is too old to have a CA; restart it, which keeps its "
			"sandboxes");
	*certificates = xstrdup(json_text(reply, "certificate"));
	return 0;
}

json_t *client_default_proxy(void)
{
	struct client_request request = { "GET", "/v1/status", .start_daemon = true };
	AUTO_JSON json_t *reply = NULL;
	struct error ignored;

	if (client_call(&request, &reply, &ignored))
		return NULL;
	return json_incref(json_object_get(reply, "proxy"));
}
