#include "kernel/ring.h"

#include <errno.h>

#include "kernel/skeleton.h"
#include "util/clock.h"

/* libbpf reads for as long as the ring fills, which would starve the rest of the loop. */
#define TURN_TIME (MILLISECOND / 10)
#define MORE_THAN_FITS 16384

struct ring_reader {
	struct ring_buffer *buffer;
	struct event *readable;
	ring_receiver *receive;
	void *context;
	int left;
	__u64 deadline;
};

static int on_record(void *context, void *record, size_t size)
{
	struct ring_reader *reader = context;

	(void)size;
	reader->receive(record, reader->context);
	return --reader->left && clock_now() < reader->deadline ? 0 : -EAGAIN;
}

static void read_some(struct ring_reader *reader, __u64 deadline)
{
	reader->left = MORE_THAN_FITS;
	reader->deadline = deadline;
	ring_buffer__consume(reader->buffer);
}

static void on_readable(int fd, short what, void *reader)
{
	(void)fd, (void)what;
	read_some(reader, clock_now() + TURN_TIME);
}

int ring_open(struct event_base *loop, enum map map, ring_receiver *receive, void *context,
              struct ring_reader **out)
{
	AUTO_FREE struct ring_reader *reader = xalloc(sizeof(*reader));

	reader->receive = receive;
	reader->context = context;
	reader->buffer = ring_buffer__new(map_fd(map), on_record, reader, NULL);
	if (!reader->buffer)
		return -errno;
	reader->readable = event_new(loop, map_fd(map), EV_READ | EV_PERSIST, on_readable, reader);
	event_add(reader->readable, NULL);
	*out = TAKE(reader);
	return 0;
}

void ring_close(struct ring_reader *reader)
{
	if (!reader)
		return;
	event_free(reader->readable);
	ring_buffer__free(reader->buffer);
	free(reader);
}

void ring_drain(struct ring_reader *reader)
{
	read_some(reader, FOREVER);
}
