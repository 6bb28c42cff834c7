#include "kubernetes/output.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "client/event_reader.h"
#include "events/seq.h"
#include "util/paths.h"
#include "util/text.h"

/* With more bytes than this unwritten, the daemon's stream is not read. */
#define BACKLOG (256 << 10)

/* The agent's own lines are in no log, so they are dropped only past this. */
#define MAX_BACKLOG (16 << 20)

static const struct timeval reconnect_pause = { .tv_usec = 50000 };

struct line {
	STAILQ_ENTRY(line) next;
	__u64 seq; /* zero for one of the agent's own */
	size_t size, written;
	char *text;
};

struct output {
	struct event_base *loop;
	struct output_hooks hooks;
	struct event_reader reader;
	struct event *readable, *writable, *reconnect;
	STAILQ_HEAD(, line) lines;
	size_t backlog;
	int cursor;
};

static void drop_first(struct output *output)
{
	struct line *line = STAILQ_FIRST(&output->lines);

	STAILQ_REMOVE_HEAD(&output->lines, next);
	output->backlog -= line->size;
	free(line->text);
	free(line);
}

static void save_cursor(const struct output *output, __u64 seq)
{
	if (seq && pwrite(output->cursor, &seq, sizeof(seq), 0) < 0)
		complain("cannot note which events are written: %m");
}

static void flush(struct output *output)
{
	for (struct line *line; (line = STAILQ_FIRST(&output->lines));) {
		ssize_t put = write(STDOUT_FILENO, line->text + line->written,
		                    line->size - line->written);

		if (put < 0 && (errno == EAGAIN || errno == EINTR)) {
			event_add(output->writable, NULL);
			break;
		}

		/* After any other failure the line is only in the daemon's log. */
		line->written = put < 0 ? line->size : line->written + put;
		if (line->written == line->size) {
			save_cursor(output, line->seq);
			drop_first(output);
		}
	}
	if (output->readable && output->backlog > BACKLOG)
		event_del(output->readable);
	else if (output->readable)
		event_add(output->readable, NULL);
}

static void on_writable(evutil_socket_t fd, short what, void *output)
{
	(void)fd, (void)what;
	flush(output);
}

void output_write(struct output *output, const json_t *event)
{
	__u64 seq = json_integer_value(json_object_get(event, "seq"));

	if (!seq && output->backlog > MAX_BACKLOG)
		return;

	AUTO_FREE char *text = json_dumps(event, JSON_COMPACT);
	struct line *line = xalloc(sizeof(*line));

	*line = (struct line){ .seq = seq, .text = xasprintf("%s\n", text) };
	line->size = strlen(line->text);
	output->backlog += line->size;
	STAILQ_INSERT_TAIL(&output->lines, line, next);
	flush(output);
}

/* The log has more kinds of event than the stream. */
static void deliver(json_t *event, void *context)
{
	struct output *output = context;

	if (json_says(event, "verdict", "allow") || json_says(event, "verdict", "quiet"))
		return;
	output->hooks.event(output->hooks.context, event);
	output_write(output, event);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
	struct output *output = context;

	/* The reader may close the descriptor, which the loop must not be watching then. */
	struct event *readable = TAKE(output->readable);

	(void)fd, (void)what;
	event_reader_receive(&output->reader);
	if (event_reader_fd(&output->reader) >= 0) {
		output->readable = readable;
		flush(output);
		return;
	}
	event_free(readable);
	evtimer_add(output->reconnect, &reconnect_pause);
}

static void on_reconnect(evutil_socket_t fd, short what, void *context)
{
	struct output *output = context;
	struct error error;

	(void)fd, (void)what;
	if (!event_reader_resume(&output->reader, "all=0", false, &error)) {
		if (event_reader_catch_up(&output->reader, &error))
			complain("%s", error.text);
		output->hooks.connected(output->hooks.context);
	}
	if (event_reader_fd(&output->reader) < 0) {
		evtimer_add(output->reconnect, &reconnect_pause);
		return;
	}
	output->readable = event_new(output->loop, event_reader_fd(&output->reader), EV_READ,
	                             on_readable, output);
	flush(output);
}

void output_follow(struct output *output)
{
	evtimer_add(output->reconnect, &(struct timeval){ 0 });
}

int output_open(struct event_base *loop, const struct output_hooks *hooks, struct output **out,
                struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/output.seq", paths()->state);
	int cursor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	__u64 seq = 0;

	if (cursor < 0)
		return fail(error, errno, "cannot open %s: %m", path);

	struct output *output = *out = xalloc(sizeof(*output));

	*output = (struct output){
		.loop = loop,
		.hooks = *hooks,
		.writable = event_new(loop, STDOUT_FILENO, EV_WRITE, on_writable, output),
		.reconnect = evtimer_new(loop, on_reconnect, output),
		.cursor = cursor,
	};
	STAILQ_INIT(&output->lines);

	/* The log outlives a reboot, and the cursor does not. */
	if (read(cursor, &seq, sizeof(seq)) != sizeof(seq))
		save_cursor(output, seq = seq_of_now());
	output->reader = (struct event_reader){ .deliver = deliver, .context = output, .seq = seq };
	fcntl(STDOUT_FILENO, F_SETFL, fcntl(STDOUT_FILENO, F_GETFL) | O_NONBLOCK);
	return 0;
}

void output_close(struct output *output)
{
	if (!output)
		return;
	if (output->readable)
		event_free(output->readable);
	event_free(output->writable);
	event_free(output->reconnect);
	event_reader_release(&output->reader);
	while (!STAILQ_EMPTY(&output->lines))
		drop_first(output);
	close(output->cursor);
	free(output);
}
