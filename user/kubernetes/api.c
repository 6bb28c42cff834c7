#include "kubernetes/api.h"

#include <curl/curl.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/queue.h>

#include "util/backoff.h"
#include "util/file.h"
#include "util/text.h"

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define MAX_TOKEN (64 << 10)
#define MAX_MESSAGE 400
#define DEFAULT_TIMEOUT 30L
#define CONNECT_TIMEOUT 10L
#define KEEPALIVE_IDLE 15L
#define KEEPALIVE_INTERVAL 5L
#define DEAD_AFTER_MS 30000

struct kube {
	struct event_base *base;
	struct event *timer;
	CURLM *multi;
	char *server, *token_path, *ca_path;
	char *token;
	LIST_HEAD(, kube_call) calls;
};

struct kube_call {
	struct kube *kube;
	struct kube_request request; /* only its callbacks and context are still valid */
	CURL *easy;
	struct curl_slist *headers;
	struct evbuffer *body;
	bool streaming;
	char failure[CURL_ERROR_SIZE];
	LIST_ENTRY(kube_call) link;
};

static void *must(void *allocated)
{
	if (!allocated)
		abort();
	return allocated;
}

/* The kubelet replaces the file as the token ages. Requests are rare, so each one reads it. */
static int read_token(struct kube *kube)
{
	AUTO_FREE char *token = NULL;
	int result = file_read(kube->token_path, MAX_TOKEN, &token, NULL);

	if (result)
		return result;
	token[strcspn(token, " \r\n")] = '\0';
	if (!*token)
		return -ENODATA;
	free(kube->token);
	kube->token = TAKE(token);
	return 0;
}

static char *describe_refusal(int status, const json_t *body)
{
	AUTO_FREE char *message = text_clipped(json_text(body, "message") ?: "", MAX_MESSAGE);

	return xasprintf("the API server answered %d%s%s", status, *message ? ": " : "", message);
}

static void finish(struct kube_call *call, CURLcode code)
{
	struct kube_request request = call->request;
	size_t size = evbuffer_get_length(call->body);
	AUTO_FREE char *problem = NULL;
	AUTO_JSON json_t *body = NULL;
	curl_off_t retry_after = 0;
	long status = 0;

	if (!code) {
		curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
		curl_easy_getinfo(call->easy, CURLINFO_RETRY_AFTER, &retry_after);
	}
	if (!code && size)
		body = json_loadb((char *)evbuffer_pullup(call->body, -1), size, JSON_ALLOW_NUL,
		                  NULL);
	if (code)
		problem = xasprintf("no answer from the API server at %s: %s", call->kube->server,
		                    *call->failure ? call->failure : curl_easy_strerror(code));
	else if (status / 100 != 2)
		problem = describe_refusal((int)status, body);
	kube_cancel(call);

	struct kube_reply reply = { (int)status, body,
		                    MIN(MAX(retry_after, 0), BACKOFF_MAX_RETRY_AFTER), problem };

	if (request.done)
		request.done(request.context, &reply);
}

static void drive(struct kube *kube, curl_socket_t fd, int ready)
{
	struct CURLMsg *message;
	int count;

	curl_multi_socket_action(kube->multi, fd, ready, &count);
	while ((message = curl_multi_info_read(kube->multi, &count))) {
		char *call = NULL;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
		finish((struct kube_call *)call, message->data.result);
	}
}

static void on_ready(int fd, short what, void *kube)
{
	drive(kube, fd,
	      (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(int fd, short what, void *kube)
{
	(void)fd, (void)what;
	drive(kube, CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(CURL *easy, curl_socket_t fd, int wanted, void *context, void *previous)
{
	struct kube *kube = context;
	struct event *event = NULL;

	(void)easy;
	if (previous)
		event_free(previous);
	if (wanted != CURL_POLL_REMOVE) {
		int what = (wanted & CURL_POLL_IN ? EV_READ : 0) |
		           (wanted & CURL_POLL_OUT ? EV_WRITE : 0);

		event = must(event_new(kube->base, fd, (short)(what | EV_PERSIST), on_ready, kube));
		event_add(event, NULL);
	}
	curl_multi_assign(kube->multi, fd, event);
	return 0;
}

static int set_timer(CURLM *multi, long ms, void *context)
{
	struct kube *kube = context;

	(void)multi;
	if (ms < 0)
		evtimer_del(kube->timer);
	else
		timer_start_ms(kube->timer, ms);
	return 0;
}

/* This also bounds how long keep-alive probes go unanswered. */
static int tune_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
	(void)context, (void)purpose;
	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ DEAD_AFTER_MS }, sizeof(int));
	return CURL_SOCKOPT_OK;
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
	struct kube_call *call = context;
	long status = 0;

	(void)line, (void)one;
	curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
	if (!call->request.stream || call->streaming || status != 200 || size > strlen("\r\n"))
		return size;
	call->streaming = true;
	return call->request.stream(call->request.context, "", 0) ? size : 0;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
	struct kube_call *call = context;

	(void)one;
	if (call->streaming)
		return call->request.stream(call->request.context, bytes, size) ? size : 0;
	if (evbuffer_get_length(call->body) + size > KUBE_MAX_REPLY)
		return 0;
	return evbuffer_add(call->body, bytes, size) ? 0 : size;
}

static void add_header(struct kube_call *call, const char *start, const char *rest)
{
	AUTO_FREE char *line = xasprintf("%s%s", start, rest);

	call->headers = must(curl_slist_append(call->headers, line));
}

static void set_connection_options(CURL *easy, const struct kube *kube)
{
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_CAINFO, kube->ca_path);
	curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L); /* the CA rotates too */
	curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	/* With HTTP/2, a retry would go back to the same connection, though that may be dead. */
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_IDLE);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_INTERVAL);
	curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, tune_socket);
}

struct kube_call *kube_send(struct kube *kube, const struct kube_request *request)
{
	struct kube_call *call = xalloc(sizeof(*call));
	AUTO_FREE char *url = xasprintf("%s%s", kube->server, request->path);
	CURL *easy = must(curl_easy_init());

	*call = (struct kube_call){
		.kube = kube, .request = *request, .easy = easy, .body = must(evbuffer_new())
	};
	read_token(kube); /* if that fails, the last one may still do */
	add_header(call, "Authorization: Bearer ", kube->token);
	add_header(call, "Accept: ", request->accept ?: "application/json");
	if (request->body) {
		AUTO_FREE char *text = must(json_dumps(request->body, JSON_COMPACT));

		add_header(call, "Content-Type: ", request->content_type ?: "application/json");
		add_header(call, "Expect:", "");
		curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, text);
	}
	set_connection_options(easy, kube);
	curl_easy_setopt(easy, CURLOPT_URL, url);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "postern/" VERSION);
	curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)request->timeout ?: DEFAULT_TIMEOUT);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, call);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, call->failure);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, call);
	LIST_INSERT_HEAD(&kube->calls, call, link);
	if (curl_multi_add_handle(kube->multi, easy))
		abort();
	return call;
}

void kube_cancel(struct kube_call *call)
{
	if (!call)
		return;
	LIST_REMOVE(call, link);
	curl_multi_remove_handle(call->kube->multi, call->easy);
	curl_easy_cleanup(call->easy);
	curl_slist_free_all(call->headers);
	evbuffer_free(call->body);
	free(call);
}

int kube_open(struct event_base *base, struct kube **opened, struct error *error)
{
	const char *host = getenv("KUBERNETES_SERVICE_HOST");
	const char *port = getenv("KUBERNETES_SERVICE_PORT");
	const char *account = getenv("POSTERN_SERVICE_ACCOUNT") ?: SERVICE_ACCOUNT;

	if (!host || !*host || !port || !*port)
		return fail(error, EINVAL,
		            "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set; "
		            "run this in a pod");
	if (curl_global_init(CURL_GLOBAL_DEFAULT))
		return fail(error, EIO, "cannot start libcurl");

	struct kube *kube = xalloc(sizeof(*kube));
	bool bare_ipv6 = strchr(host, ':') && *host != '[';

	kube->base = base;
	kube->server = xasprintf(bare_ipv6 ? "https://[%s]:%s" : "https://%s:%s", host, port);
	kube->token_path = xasprintf("%s/token", account);
	kube->ca_path = xasprintf("%s/ca.crt", account);
	kube->timer = must(evtimer_new(base, on_timer, kube));
	kube->multi = must(curl_multi_init());
	curl_multi_setopt(kube->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(kube->multi, CURLMOPT_SOCKETDATA, kube);
	curl_multi_setopt(kube->multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(kube->multi, CURLMOPT_TIMERDATA, kube);

	int result = read_token(kube);

	if (result) {
		kube_close(kube);
		return fail(error, -result,
		            "cannot read %s/token: %m; the pod needs automountServiceAccountToken",
		            account);
	}
	*opened = kube;
	return 0;
}

void kube_close(struct kube *kube)
{
	if (!kube)
		return;
	for (struct kube_call *call = LIST_FIRST(&kube->calls), *next; call; call = next) {
		next = LIST_NEXT(call, link);
		kube_cancel(call);
	}
	curl_multi_cleanup(kube->multi);
	curl_global_cleanup();
	event_free(kube->timer);
	free(kube->server);
	free(kube->token_path);
	free(kube->ca_path);
	free(kube->token);
	free(kube);
}

struct event_base *kube_base(const struct kube *kube)
{
	return kube->base;
}

char *kube_escape(const char *text)
{
	return must(evhttp_encode_uri(text));
}
