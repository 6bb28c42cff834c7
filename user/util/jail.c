#include "util/jail.h"

#include <errno.h>
#include <sys/socket.h>

#include "util/message.h"
#include "util/supervised.h"

#define START_SECONDS 30

/* So that a child that never stops calling does not starve the loop. */
#define CALLS_PER_TURN 64

#define CHANNELS 2

struct jail {
	struct event_base *loop;
	const char *name;
	struct jail_callbacks callbacks;
	struct supervised *child;
	int channels[CHANNELS];
	struct event *readable; /* it times out if the child is slow to get ready */
	bool ready;
};

static void close_channels(struct jail *jail)
{
	if (jail->readable)
		event_free(TAKE(jail->readable));
	for (int i = 0; i < CHANNELS; i++)
		release_fd(&jail->channels[i]);
	jail->ready = false;
}

/* `why` is NULL if the child has closed its socket, and so is probably exiting already. */
void jail_kill(struct jail *jail, const char *why)
{
	jail->ready = false;
	if (jail->readable)
		event_del(jail->readable);
	supervised_kill(jail->child, why);
}

/* The child's first message says that it is confined. */
static void on_readable(evutil_socket_t fd, short what, void *context)
{
	struct jail *jail = context;
	_Alignas(max_align_t) char call[JAIL_MAX_MESSAGE];
	int left = CALLS_PER_TURN;

	if (!(what & EV_READ)) {
		jail_kill(jail, "it did not get ready");
		return;
	}
	do {
		/* With no room for control data, the kernel discards any descriptor. */
		ssize_t size = recv(fd, call, sizeof(call), MSG_DONTWAIT | MSG_TRUNC);

		if (size < 0 && errno == EAGAIN)
			return;
		if (size <= 0) {
			jail_kill(jail, NULL);
		} else if (!jail->ready) {
			jail->ready = true;
			event_remove_timer(jail->readable);
			jail->callbacks.ready(jail->callbacks.context);
		} else if (size > JAIL_MAX_MESSAGE ||
		           !jail->callbacks.called(jail->callbacks.context, call, size)) {
			jail_kill(jail, "it sent an invalid message");
		}
	} while (jail->ready && --left);
}

static void on_ended(void *context, const char *why)
{
	struct jail *jail = context;

	if (jail->ready) /* its last calls tell how far it got */
		on_readable(jail->channels[JAIL_CALLS], EV_READ, jail);
	close_channels(jail);
	jail->callbacks.ended(jail->callbacks.context, why);
}

static int start_child(void *context, struct supervised *child)
{
	struct jail *jail = context;
	int theirs[CHANNELS + 1] = { -1, -1, -1 }, result = 0;

	close_channels(jail);
	for (int i = 0; !result && i < CHANNELS; i++) {
		int ends[2] = { -1, -1 };

		result = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -errno : 0;
		jail->channels[i] = ends[0];
		theirs[i] = ends[1];
	}
	result = result
	                 ?: supervised_spawn(child, JAIL_PROGRAM,
	                                     (char *[]){ (char *)jail->name, NULL }, theirs,
	                                     ARRAY_SIZE(theirs), false);
	for (int i = 0; i < CHANNELS; i++)
		release_fd(&theirs[i]);
	if (result < 0)
		return result;
	jail->readable = event_new(jail->loop, jail->channels[JAIL_CALLS], EV_READ | EV_PERSIST,
	                           on_readable, jail);
	event_add(jail->readable, &(struct timeval){ .tv_sec = START_SECONDS });
	return 0;
}

struct jail *jail_start(struct event_base *loop, const char *name,
                        const struct jail_callbacks *callbacks)
{
	struct jail *jail = xalloc(sizeof(*jail));

	*jail = (struct jail){
		.loop = loop, .name = name, .callbacks = *callbacks, .channels = { -1, -1 }
	};
	jail->child = supervised_start(
		loop, name, &(struct supervised_callbacks){ start_child, on_ended, jail });
	return jail;
}

void jail_stop(struct jail *jail)
{
	supervised_stop(jail->child);
	close_channels(jail);
	free(jail);
}

bool jail_is_ready(const struct jail *jail)
{
	return jail->ready;
}

/* The loop will hear of a child that has gone. */
static void send_on(struct jail *jail, int channel, const void *bytes, size_t size, int fd)
{
	if (message_send(jail->channels[channel], bytes, size, fd) < 0 && errno != EPIPE &&
	    errno != ECONNRESET)
		jail_kill(jail, "a message could not be sent to it");
}

void jail_send(struct jail *jail, const void *job, size_t size, int fd)
{
	send_on(jail, JAIL_JOBS, job, size, fd);
}

void jail_answer(struct jail *jail, const void *answer, size_t size, int fd)
{
	send_on(jail, JAIL_CALLS, answer, size, fd);
}

struct probe {
	struct event_base *loop;
	struct error *error;
	int result;
};

static void probe_ready(void *context)
{
	const struct probe *probe = context;

	event_base_loopbreak(probe->loop);
}

static bool probe_called(void *context, void *call, size_t size)
{
	(void)context, (void)call, (void)size;
	return true;
}

static void probe_ended(void *context, const char *why)
{
	struct probe *probe = context;

	probe->result = fail(probe->error, ECHILD, "%s", why);
	event_base_loopbreak(probe->loop);
}

int jail_probe(const char *name, struct error *error)
{
	struct probe probe = { .loop = event_base_new(), .error = error };
	struct jail_callbacks callbacks = { probe_ready, probe_called, probe_ended, &probe };

	if (!probe.loop)
		return fail(error, errno, "cannot make an event loop: %m");

	struct jail *jail = jail_start(probe.loop, name, &callbacks);

	event_base_dispatch(probe.loop);
	jail_stop(jail);
	event_base_free(probe.loop);
	return probe.result;
}
