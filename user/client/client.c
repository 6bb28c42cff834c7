#include "client/client.h"

#include <errno.h>
#include <event2/buffer.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/ondemand.h"
#include "util/paths.h"
#include "util/state_dir.h"
#include "util/text.h"

#define TIMEOUT_SECONDS 120
#define MAX_ATTEMPTS 5

static int connect_once(struct error *error)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval timeout = { .tv_sec = TIMEOUT_SECONDS };
	const char *path = paths()->socket;

	if (strlen(path) >= sizeof(address.sun_path))
		return fail(error, ENAMETOOLONG,
		            "%s is too long for a socket; choose a shorter POSTERN_DIR", path);
	memcpy(address.sun_path, path, strlen(path) + 1);

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) &&
	    !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) &&
	    !TEMP_FAILURE_RETRY(connect(fd, (void *)&address, sizeof(address))))
		return take_fd(&fd);
	if (errno == ENOENT || errno == ECONNREFUSED)
		return fail(error, ECONNREFUSED, "no daemon listens on %s", path);
	if (errno == EACCES)
		return fail(error, EACCES, "only root may use %s; try sudo", path);
	return fail(error, errno, "cannot connect to %s: %m", path);
}

static int connect_to_daemon(bool start, struct error *error)
{
	int result = connect_once(error);

	if (result != -ECONNREFUSED || !start)
		return result;

	/* The lock is held until the connection is made, so that the new daemon cannot exit as idle
	 * first. */
	AUTO_CLOSE int lock = state_dir_make(error) ?: state_dir_lock_start(true, error);

	if (lock < 0)
		return lock;
	result = connect_once(error);
	if (result != -ECONNREFUSED)
		return result;
	result = ondemand_start(error);

	/* A daemon whose socket was deleted keeps a second one from starting, and listens again. */
	int fd = connect_once(result ? &(struct error){ "" } : error);

	return fd < 0 && result ? result : fd;
}

static int send_request(int fd, const struct client_request *request)
{
	AUTO_FREE char *body = request->body ? json_dumps(request->body, JSON_COMPACT) : NULL;
	AUTO_FREE char *text =
		xasprintf("%s %s HTTP/1.0\r\nContent-Type: application/json\r\n"
	                  "Content-Length: %zu\r\n\r\n%s",
	                  request->method, request->path, body ? strlen(body) : 0, body ?: "");

	for (size_t done = 0, size = strlen(text); done < size;) {
		ssize_t put = TEMP_FAILURE_RETRY(send(fd, text + done, size - done, MSG_NOSIGNAL));

		if (put < 0)
			return -errno;
		done += put;
	}
	return 0;
}

int client_send(const struct client_request *request, struct error *error)
{
	AUTO_CLOSE int fd = connect_to_daemon(request->start_daemon, error);

	if (fd < 0)
		return fd;

	int result = send_request(fd, request);

	return result ? fail(error, -result, "cannot send to the daemon: %m") : take_fd(&fd);
}

int client_receive(struct client_stream *stream)
{
	char bytes[65536];
	ssize_t got = TEMP_FAILURE_RETRY(read(stream->fd, bytes, sizeof(bytes)));

	if (got < 0)
		return errno == EAGAIN ? -ETIMEDOUT : -errno;
	return evbuffer_add(stream->unread, bytes, got) ? -ENOMEM : got;
}

char *client_next_line(struct client_stream *stream)
{
	return evbuffer_readln(stream->unread, NULL, EVBUFFER_EOL_CRLF);
}

void client_close(struct client_stream *stream)
{
	if (!stream->unread)
		return;
	close(stream->fd);
	evbuffer_free(TAKE(stream->unread));
}

/* Returns the status. -ECONNRESET means that no reply was begun. */
static int read_head(struct client_stream *stream)
{
	int status = 0;

	for (;;) {
		AUTO_FREE char *line = client_next_line(stream);
		int got = line ? 1 : client_receive(stream);

		if (got <= 0 && (status || evbuffer_get_length(stream->unread)))
			return -EPROTO;
		if (got <= 0)
			return got ?: -ECONNRESET;
		if (line && !status &&
		    (sscanf(line, "HTTP/1.%*d %3d", &status) != 1 || status <= 0))
			return -EPROTO;
		if (line && !*line)
			return status;
	}
}

/* Returns NULL unless the rest of the body is JSON. */
static json_t *read_json(struct client_stream *stream)
{
	while (client_receive(stream) > 0)
		;
	return json_loadb((const char *)evbuffer_pullup(stream->unread, -1),
	                  evbuffer_get_length(stream->unread), 0, NULL);
}

static int read_error_reply(struct client_stream *stream, int status, struct error *error)
{
	AUTO_JSON json_t *body = read_json(stream);
	const char *text = json_text(body, "error");
	int code = status == 400 ? EINVAL : status == 404 ? ENOENT : EREMOTEIO;

	if (!text)
		return fail(error, code, "the daemon refused with status %d", status);
	return fail(error, code, "%s", text);
}

static int attempt(const struct client_request *request, struct client_stream *stream,
                   struct error *error)
{
	int fd = connect_to_daemon(request->start_daemon, error);

	/* -EINVAL and -ENOENT are reserved for the daemon's 400 and 404 replies. */
	if (fd < 0)
		return fd == -EINVAL || fd == -ENOENT ? -EIO : fd;
	*stream = (struct client_stream){ fd, evbuffer_new() };
	if (!stream->unread)
		abort();

	/* A daemon that closed the connection early may have sent an error reply first. */
	int sent = send_request(fd, request);
	int status = sent && sent != -EPIPE && sent != -ECONNRESET ? sent : read_head(stream);

	if (status < 0)
		return fail(error, -status, "the daemon did not answer: %m; see %s",
		            paths()->daemon_log);
	return status / 100 == 2 ? 0 : read_error_reply(stream, status, error);
}

int client_open(const struct client_request *request, struct client_stream *stream,
                struct error *error)
{
	int result = -ECONNRESET;

	/* An idle daemon that is exiting drops requests that it has not read. */
	for (int i = 0; result == -ECONNRESET && i < MAX_ATTEMPTS; i++) {
		result = attempt(request, stream, error);
		if (result)
			client_close(stream);
	}
	return result;
}

int client_call(const struct client_request *request, json_t **reply, struct error *error)
{
	AUTO(client_close) struct client_stream stream = { 0 };
	int result = client_open(request, &stream, error);

	if (result)
		return result;

	AUTO_JSON json_t *body = read_json(&stream);

	if (reply && !body)
		return fail(error, EPROTO, "the daemon's answer was cut short; see %s",
		            paths()->daemon_log);
	if (reply)
		*reply = TAKE(body);
	return 0;
}
