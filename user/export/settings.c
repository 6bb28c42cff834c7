#include "export/settings.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "util/text.h"

#define LOGS_PATH "/v1/logs"
#define MAX_BATCH_SIZE 100000

struct variable {
	const char *name;
	const char *value; /* NULL if it is unset or empty */
};

static struct variable variable(const char *name)
{
	const char *value = getenv(name);

	return (struct variable){ name, value && *value ? value : NULL };
}

static struct variable first_set(const char *specific, const char *general)
{
	return variable(variable(specific).value ? specific : general);
}

/* The variable for logs overrides the one for all signals. */
#define OTLP(suffix) first_set("OTEL_EXPORTER_OTLP_LOGS_" suffix, "OTEL_EXPORTER_OTLP_" suffix)

static void release_url(CURLU **url)
{
	curl_url_cleanup(*url);
}

static char *url_part(CURLU *url, CURLUPart which)
{
	char *part = NULL;

	curl_url_get(url, which, &part, 0);

	char *copy = xstrdup(part ?: "");

	curl_free(part);
	return copy;
}

static void append_logs_path(CURLU *url, bool unless_present)
{
	AUTO_FREE char *base = url_part(url, CURLUPART_PATH);
	AUTO_FREE char *path =
		xasprintf("%.*s" LOGS_PATH, (int)strlen(base) - text_ends_with(base, "/"), base);

	if (!unless_present || !text_ends_with(base, LOGS_PATH))
		curl_url_set(url, CURLUPART_PATH, path, 0);
}

/* No message repeats a bad URL, which may hold a password. */
static int read_url(struct export_settings *settings, const char *option, struct error *error)
{
	struct variable given = option ? (struct variable){ "--otlp", option } : OTLP("ENDPOINT");
	AUTO(release_url) CURLU *url = curl_url();

	if (!given.value)
		return fail(error, EINVAL, "name the collector with --otlp URL, or in %s",
		            given.name);
	if ((strncasecmp(given.value, "http://", strlen("http://")) != 0 &&
	     strncasecmp(given.value, "https://", strlen("https://")) != 0) ||
	    curl_url_set(url, CURLUPART_URL, given.value, 0))
		return fail(error, EINVAL,
		            "%s must be an http or https URL, like http://localhost:4318",
		            given.name);
	if (!strstr(given.name, "_LOGS_"))
		append_logs_path(url, option);
	settings->url = url_part(url, CURLUPART_URL);
	curl_url_set(url, CURLUPART_USER, NULL, 0);
	curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
	curl_url_set(url, CURLUPART_QUERY, NULL, 0);
	settings->shown_url = url_part(url, CURLUPART_URL);
	return 0;
}

/* An endpoint that was set for gRPC would never answer. One for protobuf should take JSON too. */
static int check_protocol(const char *option, struct error *error)
{
	struct variable protocol = OTLP("PROTOCOL");

	if (option || !protocol.value || !strcasecmp(protocol.value, "http/json"))
		return 0;
	if (strcasecmp(protocol.value, "http/protobuf") != 0)
		return fail(error, EINVAL,
		            "%s is %s, but Postern sends http/json; give the collector's HTTP port "
		            "with --otlp",
		            protocol.name, protocol.value);
	complain("warning: %s is %s, but Postern sends http/json", protocol.name, protocol.value);
	return 0;
}

/* Trims and percent-decodes. Returns NULL if the result has a control character. */
static char *decoded(const char *text)
{
	text += strspn(text, " \t");

	size_t size = strlen(text);

	while (size && isblank((unsigned char)text[size - 1]))
		size--;

	AUTO_FREE char *trimmed = xstrndup(text, size);
	int length = 0;
	char *bytes = curl_easy_unescape(NULL, trimmed, 0, &length);
	bool good = bytes;

	for (int i = 0; good && i < length; i++)
		good = !iscntrl((unsigned char)bytes[i]);

	char *result = good ? xstrdup(bytes) : NULL;

	curl_free(bytes);
	return result;
}

static bool is_header_name(const char *name)
{
	for (const char *at = name; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
			return false;
	return true;
}

/* Reads KEY=VALUE,KEY=VALUE. A bad item is named by its number, as any part of it may be secret. */
static int read_pairs(struct variable given, bool headers, json_t *pairs, struct error *error)
{
	AUTO_FREE char *list = xstrdup(given.value ?: "");
	int number = 0;

	for (char *rest = list, *item; (item = strsep(&rest, ","));) {
		number++;
		if (!item[strspn(item, " \t")])
			continue;

		AUTO_FREE char *key = decoded(strsep(&item, "="));
		AUTO_FREE char *value = item ? decoded(item) : NULL;

		if (!key || !*key || !value || (headers && !is_header_name(key)) ||
		    json_object_set_new(pairs, key, json_string(value)))
			return fail(error, EINVAL,
			            "item %d of %s is not KEY=VALUE in printable UTF-8; write a "
			            "comma in a value as %%2C",
			            number, given.name);
	}
	return 0;
}

static int read_resource(json_t *resource, struct error *error)
{
	struct variable service = variable("OTEL_SERVICE_NAME");
	int result = read_pairs(variable("OTEL_RESOURCE_ATTRIBUTES"), false, resource, error);

	if (service.value)
		json_object_set_new(resource, "service.name", text_json(service.value));
	return result;
}

static int read_number(struct variable given, long least, long most, long *number,
                       struct error *error)
{
	char *end;

	if (!given.value)
		return 0;
	*number = strtol(given.value, &end, 10);
	if (*end || *number < least || *number > most)
		return fail(error, EINVAL, "%s must be a whole number from %ld to %ld, not '%s'",
		            given.name, least, most, given.value);
	return 0;
}

static int read_path(struct variable given, const char **path, struct error *error)
{
	*path = given.value;
	if (given.value && access(given.value, R_OK))
		return fail(error, errno, "cannot read the file that %s names: %m", given.name);
	return 0;
}

static int read_compression(struct variable given, bool *gzip, struct error *error)
{
	*gzip = given.value && !strcasecmp(given.value, "gzip");
	if (given.value && !*gzip && strcasecmp(given.value, "none") != 0)
		return fail(error, EINVAL, "%s must be gzip or none, not '%s'", given.name,
		            given.value);
	return 0;
}

int settings_read(struct export_settings *settings, const char *url, struct error *error)
{
	*settings = (struct export_settings){
		.headers = json_object(),
		.resource = json_pack("{s:s, s:s}", "service.name", "postern", "service.version",
		                      VERSION),
		.timeout_ms = 10000,
		.delay_ms = 1000,
		.batch_size = 512,
	};
	if (read_url(settings, url, error) || check_protocol(url, error) ||
	    read_pairs(OTLP("HEADERS"), true, settings->headers, error) ||
	    read_resource(settings->resource, error) ||
	    read_compression(OTLP("COMPRESSION"), &settings->gzip, error) ||
	    read_path(OTLP("CERTIFICATE"), &settings->certificate, error) ||
	    read_path(OTLP("CLIENT_CERTIFICATE"), &settings->client_certificate, error) ||
	    read_path(OTLP("CLIENT_KEY"), &settings->client_key, error) ||
	    read_number(OTLP("TIMEOUT"), 0, INT_MAX, &settings->timeout_ms, error) ||
	    read_number(variable("OTEL_BLRP_SCHEDULE_DELAY"), 1, INT_MAX, &settings->delay_ms,
	                error) ||
	    read_number(variable("OTEL_BLRP_MAX_EXPORT_BATCH_SIZE"), 1, MAX_BATCH_SIZE,
	                &settings->batch_size, error))
		return -EINVAL;
	return 0;
}

void settings_release(struct export_settings *settings)
{
	free(settings->url);
	free(settings->shown_url);
	json_decref(settings->headers);
	json_decref(settings->resource);
}
