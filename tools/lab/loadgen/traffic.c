/* Connections and datagrams to the sink. */
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loadgen.h"

#define RETRANSMIT_MS 5000 /* glibc's default time-out, after which it sends a query again */
#define FIRST_SOURCE_PORT 2000
#define SOURCE_PORTS 30000
#define GET(host) "GET / HTTP/1.1\r\nHost: " host "\r\n\r\n"

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

static struct sockaddr_in find_sink(void)
{
	struct sockaddr_in sink;

	if (!resolve(SINK_NAME, &sink))
		errx(1, "cannot resolve " SINK_NAME);
	return sink;
}

/* Left to itself, the kernel would use ports again long before it had used 16,384 of them. */
static int open_on_next_port(int type)
{
	static long used;
	struct sockaddr_in source = { .sin_family = AF_INET };
	int fd = open_socket(type);

	for (int tries = 0; tries < SOURCE_PORTS; tries++) {
		source.sin_port = htons(FIRST_SOURCE_PORT + used++ % SOURCE_PORTS);
		if (!bind(fd, (void *)&source, sizeof(source)))
			return fd;
	}
	err(1, "bind");
}

/* Connects the socket, or closes it and gives -1. */
static int dial(int fd, const struct sockaddr_in *to)
{
	if (!connect(fd, (const void *)to, sizeof(*to)))
		return fd;
	if (errno == EADDRNOTAVAIL)
		errx(1, "the network namespace has run out of source ports");
	close(fd);
	return -1;
}

static bool send_all(int fd, const char *data, size_t size)
{
	for (ssize_t sent; size; data += sent, size -= sent) {
		sent = send(fd, data, size, 0);
		if (sent < 0)
			return false;
	}
	return true;
}

/* Ends the request, and gives the number of bytes that the sink says it received, or -1. */
static long read_receipt(int fd)
{
	char receipt[32] = "";

	if (shutdown(fd, SHUT_WR) || recv(fd, receipt, sizeof(receipt) - 1, MSG_WAITALL) <= 0)
		return -1;
	return strtol(receipt, NULL, 10);
}

static bool fetch_from(const struct sockaddr_in *address, const char *name)
{
	char request[128];
	int fd = dial(open_socket(SOCK_STREAM), address);
	int size = snprintf(request, sizeof(request), GET("%s"), name);

	if (fd < 0)
		return false;

	bool received = send_all(fd, request, size) && read_receipt(fd) == size;

	close(fd);
	return received;
}

struct fetchers {
	long each, names;
	pthread_barrier_t start;
	atomic_long started, fetched, lookups_failed, lookups_late;
};

static void *fetch_repeatedly(void *context)
{
	struct fetchers *all = context;
	struct sockaddr_in address;
	char name[64];

	snprintf(name, sizeof(name), "n%ld.slow.load.test", all->started++ % all->names);
	pthread_barrier_wait(&all->start);
	for (long i = 0; i < all->each; i++) {
		double start = now_ms();
		bool resolved = resolve(name, &address);
		double taken = now_ms() - start;

		/* If only one of its two queries is lost, glibc asks again after the time-out. */
		if (!resolved || taken >= PATIENCE * 1000) {
			all->lookups_failed++;
			continue;
		}
		all->lookups_late += taken >= RETRANSMIT_MS;
		all->fetched += fetch_from(&address, name);
	}
	return NULL;
}

/* THREADS threads start together and share NAMES names whose server is slow. Each fetches EACH
 * times, with a getaddrinfo() for every fetch. */
void command_fetch(const long *numbers)
{
	struct fetchers all = { .each = numbers[1], .names = numbers[2] };
	pthread_t *threads = allocate(numbers[0], sizeof(*threads));

	pthread_barrier_init(&all.start, NULL, numbers[0]);
	for (long i = 0; i < numbers[0]; i++)
		threads[i] = start_thread(fetch_repeatedly, &all);
	for (long i = 0; i < numbers[0]; i++)
		pthread_join(threads[i], NULL);
	free(threads);
	hold_until_input_ends();
	printf("{\"fetched\": %ld, \"lookups_failed\": %ld, \"lookups_late\": %ld}\n",
	       (long)all.fetched, (long)all.lookups_failed, (long)all.lookups_late);
}

/* Keeps COUNT connections open. They end with a reset, which leaves no socket in TIME-WAIT. */
void command_hold(const long *numbers)
{
	static const struct linger reset = { .l_onoff = true };
	struct sockaddr_in sink = find_sink();
	long opened = 0;

	for (long i = 0; i < numbers[0]; i++) {
		int fd = dial(open_socket(SOCK_STREAM), &sink);

		if (fd < 0)
			continue;
		must(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)), "SO_LINGER");
		opened++;
	}
	hold_until_input_ends();
	printf("{\"opened\": %ld}\n", opened);
}

static bool is_aborted(int fd)
{
	char byte;

	return recv(fd, &byte, 1, 0) < 0 && (errno == ECONNABORTED || errno == ECONNRESET);
}

/* Opens AT-ONCE connections to an allowed name, presents another Host on all of them, and waits for
 * their ends; all that TIMES times. The slowest time runs from a first request to a last abort. */
void command_mismatch(const long *numbers)
{
	static const char request[] = GET("forbidden.test");
	struct sockaddr_in sink = find_sink();
	int *fds = allocate(numbers[0], sizeof(*fds));
	long aborted = 0, opened = 0;
	double slowest = 0;

	/* A connection that is left open takes all of PATIENCE, so the first one ends the run. */
	for (long time = 0; time < numbers[1] && aborted == opened; time++) {
		long count = 0;

		for (long i = 0; i < numbers[0]; i++) {
			fds[count] = dial(open_on_next_port(SOCK_STREAM), &sink);
			count += fds[count] >= 0;
		}

		double start = now_ms();

		for (long i = 0; i < count; i++)
			if (!send_all(fds[i], request, strlen(request))) {
				aborted += errno == ECONNABORTED || errno == ECONNRESET;
				close(fds[i]);
				fds[i] = -1;
			}
		for (long i = 0; i < count; i++)
			if (fds[i] >= 0) {
				aborted += now_ms() - start < PATIENCE * 1000 && is_aborted(fds[i]);
				close(fds[i]);
			}
		opened += count;
		if (now_ms() - start > slowest)
			slowest = now_ms() - start;
	}
	free(fds);
	hold_until_input_ends();
	printf("{\"opened\": %ld, \"aborted\": %ld, \"slowest_ms\": %f}\n", opened, aborted,
	       slowest);
}

/* Sends COUNT datagrams as a statsd client might, each from a new socket with a port of its own. */
void command_datagrams(const long *numbers)
{
	static const char metric[] = "jobs:1|c";
	struct sockaddr_in sink = find_sink();
	long sent = 0;

	for (long i = 0; i < numbers[0]; i++) {
		int fd = open_on_next_port(SOCK_DGRAM);

		sent += sendto(fd, metric, strlen(metric), 0, (void *)&sink, sizeof(sink)) > 0;
		close(fd);
	}
	hold_until_input_ends();
	printf("{\"sent\": %ld}\n", sent);
}

/* Uploads CHUNKS chunks of CHUNK-SIZE bytes over plain HTTP, with one write for each, as curl does.
 */
void command_upload(const long *numbers)
{
	static const char head[] =
		"PUT / HTTP/1.1\r\nHost: " SINK_NAME "\r\nTransfer-Encoding: chunked\r\n\r\n";
	static const char last_chunk[] = "0\r\n\r\n";
	struct sockaddr_in sink = find_sink();
	struct tcp_info info;
	char *chunk;
	long size = must(asprintf(&chunk, "%lx\r\n%*s\r\n", numbers[1], (int)numbers[1], ""),
	                 "asprintf");
	int fd = must(dial(open_socket(SOCK_STREAM), &sink), "connect");
	double start = now_ms();
	bool sent = send_all(fd, head, strlen(head));

	for (long i = 0; sent && i < numbers[0]; i++)
		sent = send_all(fd, chunk, size);
	if (!sent || !send_all(fd, last_chunk, strlen(last_chunk)))
		err(1, "send");

	long received = read_receipt(fd);
	double taken = now_ms() - start;

	must(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }),
	     "TCP_INFO");
	free(chunk);
	hold_until_input_ends();
	printf("{\"sent\": %zu, \"received\": %ld, \"retransmitted\": %u, \"ms\": %f}\n",
	       strlen(head) + numbers[0] * size + strlen(last_chunk), received,
	       info.tcpi_total_retrans, taken);
}
