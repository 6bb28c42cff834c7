#include "policy/proxy.h"

#include <errno.h>
#include <string.h>

#include "policy/host.h"
#include "util/text.h"

#define SCHEME "http://"

static bool is_one_endpoint(const struct rule *rule)
{
	return rule->host.kind != HOST_PATTERN &&
	       (rule->host.kind != HOST_PREFIX || rule->host.length == ADDRESS_BITS) &&
	       rule->range_count == 1 && rule->ranges[0].first == rule->ranges[0].last &&
	       SERVICE_PROTO(rule->ranges[0].first) == PROTO_TCP;
}

int proxy_parse(const char *url, struct proxy **proxy, struct error *error)
{
	if (strchr(url, '@'))
		return fail(
			error, EINVAL,
			"the proxy's URL cannot hold a user or a password; put USER:PASSWORD in a "
			"file, and name that as its 'auth_file'");
	if (strncasecmp(url, SCHEME, strlen(SCHEME)) != 0)
		return fail(error, EINVAL,
		            "the proxy's URL is http://HOST:PORT; Postern speaks neither TLS nor "
		            "SOCKS to a proxy");

	const char *start = url + strlen(SCHEME);
	AUTO_FREE char *endpoint = xstrndup(start, strlen(start) - text_ends_with(start, "/"));
	AUTO(rule_clear) struct rule rule = { 0 };
	struct host host;

	if (strchr(endpoint, '/') ||
	    rule_from_entry(&(struct entry){ .to = endpoint }, &rule, error) ||
	    !is_one_endpoint(&rule))
		return fail(error, EINVAL,
		            "the proxy's URL has one host, one port and no path, as in "
		            "http://proxy.example.com:3128");
	if (host_parse(rule.host.kind == HOST_LOCALHOST ? "127.0.0.1" : rule.host.text, &host,
	               error))
		return -EINVAL;
	*proxy = xalloc(sizeof(**proxy));
	**proxy = (struct proxy){ .host = host, .port = SERVICE_PORT(rule.ranges[0].first) };
	return 0;
}

void proxy_release(struct proxy **proxy)
{
	if (!*proxy)
		return;
	free((*proxy)->host.text);
	free((*proxy)->auth_file);
	free((*proxy)->origin);
	free(TAKE(*proxy));
}

char *proxy_endpoint(const struct proxy *proxy)
{
	return xasprintf(strchr(proxy->host.text, ':') ? "[%s]:%u" : "%s:%u", proxy->host.text,
	                 proxy->port);
}

char *proxy_url(const struct proxy *proxy)
{
	AUTO_FREE char *endpoint = proxy_endpoint(proxy);

	return xasprintf(SCHEME "%s", endpoint);
}

char *proxy_format(const struct proxy *proxy)
{
	AUTO_FREE char *url = proxy_url(proxy);

	return proxy->auth_file ? xasprintf("{url: %s, auth_file: %s}", url, proxy->auth_file)
	                        : TAKE(url);
}

json_t *proxy_to_json(const struct proxy *proxy)
{
	AUTO_FREE char *url = proxy_url(proxy);

	return json_pack("{s:s, s:o*, s:b, s:o*}", "url", url, "auth_file",
	                 text_json(proxy->auth_file), "default", proxy->is_default, "origin",
	                 text_json(proxy->origin));
}

int proxy_from_json(json_t *json, struct proxy **proxy, struct error *error)
{
	const char *url, *auth_file = NULL, *origin = "";
	int is_default;

	if (json_unpack(json, "{s:s, s?s, s:b, s?s !}", "url", &url, "auth_file", &auth_file,
	                "default", &is_default, "origin", &origin) ||
	    (auth_file && *auth_file != '/'))
		return fail(error, EINVAL, "the proxy is malformed");
	if (proxy_parse(url, proxy, error))
		return -EINVAL;
	(*proxy)->auth_file = auth_file ? xstrdup(auth_file) : NULL;
	(*proxy)->is_default = is_default;
	(*proxy)->origin = xstrdup(origin);
	return 0;
}
