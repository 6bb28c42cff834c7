#include "export/collector.h"

#include <curl/curl.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "util/text.h"

#define MAX_REPLY (64 << 10)
#define MAX_MESSAGE 400
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8

struct collector {
	const struct export_settings *settings;
	CURL *curl;
	struct curl_slist *headers;
	char failure[CURL_ERROR_SIZE];
	char reply[MAX_REPLY + 1];
	size_t reply_size;
};

/* What does not fit is thrown away. */
static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
	struct collector *collector = context;
	size_t kept = MIN(size * count, MAX_REPLY - collector->reply_size);

	memcpy(collector->reply + collector->reply_size, bytes, kept);
	collector->reply_size += kept;
	return size * count;
}

static void add_header(struct collector *collector, const char *line)
{
	collector->headers = curl_slist_append(collector->headers, line);
	if (!collector->headers)
		abort();
}

static void add_headers(struct collector *collector)
{
	const json_t *value;
	const char *name;

	add_header(collector, "Content-Type: application/json");
	add_header(collector, "Expect:"); /* saves a round trip */
	if (collector->settings->gzip)
		add_header(collector, "Content-Encoding: gzip");
	json_object_foreach(collector->settings->headers, name, value) {
		/* To libcurl, "NAME;" is a header with an empty value. */
		AUTO_FREE char *line =
			xasprintf("%s%s%s", name, json_string_length(value) ? ": " : ";",
		                  json_string_value(value));

		add_header(collector, line);
	}
}

/* Redirects are not followed, since the headers would go along to another host. */
static CURLcode configure(struct collector *collector)
{
	const struct export_settings *settings = collector->settings;
	CURL *curl = collector->curl;

	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, collector->headers);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "Postern-OTLP-Exporter-C/" VERSION);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, settings->timeout_ms);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, collector);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, collector->failure);
	curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	curl_easy_setopt(curl, CURLOPT_SSLCERT, settings->client_certificate);
	curl_easy_setopt(curl, CURLOPT_SSLKEY, settings->client_key);

	CURLcode code = curl_easy_setopt(curl, CURLOPT_URL, settings->url);

	if (code || !settings->certificate)
		return code;
	curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	return curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificate);
}

int collector_open(const struct export_settings *settings, struct collector **collector,
                   struct error *error)
{
	*collector = xalloc(sizeof(**collector));
	(*collector)->settings = settings;
	(*collector)->curl = curl_easy_init();
	add_headers(*collector);

	CURLcode code = (*collector)->curl ? configure(*collector) : CURLE_FAILED_INIT;

	return code ? fail(error, EIO, "cannot set up libcurl: %s", curl_easy_strerror(code)) : 0;
}

static char *gzipped(const char *text, size_t *size)
{
	z_stream stream = { .next_in = (Bytef *)text, .avail_in = *size };

	if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
	                 GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		abort();
	stream.avail_out = deflateBound(&stream, *size);

	char *bytes = xalloc(stream.avail_out);

	stream.next_out = (Bytef *)bytes;
	if (deflate(&stream, Z_FINISH) != Z_STREAM_END)
		abort();
	*size = stream.total_out;
	deflateEnd(&stream);
	return bytes;
}

/* A collector may quote a credential that it refuses, with or without its scheme. So each word of
 * each header's value is overwritten. */
static void append_message(struct answer *answer, const struct export_settings *settings,
                           const char *text)
{
	AUTO_FREE char *masked = xstrdup(text);
	const json_t *value;
	const char *name;

	json_object_foreach(settings->headers, name, value) {
		AUTO_FREE char *words = xstrdup(json_string_value(value));

		for (char *rest = words, *word; (word = strsep(&rest, " "));)
			for (const char *at = text; *word && (at = strstr(at, word)); at++)
				memset(masked + (at - text), '*', strlen(word));
	}

	AUTO_FREE char *clipped = text_clipped(masked, MAX_MESSAGE);

	size_t used = strlen(answer->text);

	snprintf(answer->text + used, sizeof(answer->text) - used, "%s", clipped);
}

static enum answer_kind kind_of(long status)
{
	if (status >= 200 && status < 300)
		return ANSWER_ACCEPTED;
	if (status == 429 || status == 502 || status == 503 || status == 504)
		return ANSWER_RETRY;
	if (status == 413)
		return ANSWER_TOO_LARGE;
	return status == 400 ? ANSWER_BAD_DATA : ANSWER_REFUSED;
}

static void read_partial_success(struct answer *answer, const struct export_settings *settings,
                                 const json_t *partial)
{
	const json_t *rejected = json_object_get(partial, "rejectedLogRecords");

	answer->rejected = json_is_string(rejected) ? strtoll(json_string_value(rejected), NULL, 10)
	                                            : json_integer_value(rejected);
	append_message(answer, settings, json_text(partial, "errorMessage") ?: "");
}

static struct answer read_answer(struct collector *collector)
{
	AUTO_JSON json_t *reply = json_loadb(collector->reply, collector->reply_size, 0, NULL);
	curl_off_t retry_after = 0;
	char *type = NULL;
	long status = 0;

	curl_easy_getinfo(collector->curl, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(collector->curl, CURLINFO_RETRY_AFTER, &retry_after);
	curl_easy_getinfo(collector->curl, CURLINFO_CONTENT_TYPE, &type);

	struct answer answer = { kind_of(status),
		                 .retry_after = MIN(MAX(retry_after, 0), INT_MAX) };
	bool page = type && strcasestr(type, "text/html");

	/* A login page or a web interface says 200 to anything, and stores nothing. */
	if (answer.kind == ANSWER_ACCEPTED && page && collector->reply_size)
		return (struct answer){ ANSWER_REFUSED, .text = "it answered with a web page" };
	if (answer.kind == ANSWER_ACCEPTED) {
		read_partial_success(&answer, collector->settings,
		                     json_object_get(reply, "partialSuccess"));
		return answer;
	}
	collector->reply[collector->reply_size] = '\0';
	collector->reply[strcspn(collector->reply, "\r\n")] = '\0';

	const char *message = json_text(reply, "message") ?: page ? "" : collector->reply;

	snprintf(answer.text, sizeof(answer.text), "HTTP %ld%s", status, *message ? ": " : "");
	append_message(&answer, collector->settings, message);
	return answer;
}

struct answer collector_post(struct collector *collector, const json_t *request)
{
	AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);

	if (!text)
		abort();

	size_t size = strlen(text);
	AUTO_FREE char *packed = collector->settings->gzip ? gzipped(text, &size) : NULL;

	collector->reply_size = 0;
	curl_easy_setopt(collector->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
	curl_easy_setopt(collector->curl, CURLOPT_POSTFIELDS, packed ?: text);

	CURLcode code = curl_easy_perform(collector->curl);
	struct answer answer = { .kind = ANSWER_RETRY };

	if (!code)
		return read_answer(collector);
	snprintf(answer.text, sizeof(answer.text), "%s",
	         *collector->failure ? collector->failure : curl_easy_strerror(code));
	return answer;
}

void collector_close(struct collector **collector)
{
	if (!*collector)
		return;
	curl_easy_cleanup((*collector)->curl);
	curl_slist_free_all((*collector)->headers);
	free(TAKE(*collector));
}
