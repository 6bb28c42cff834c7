/* The benchmarks' client. For each line of input it repeats one operation, and prints the mean time
 * of one in nanoseconds. It plays the server too, on a socket that was made outside the sandbox.
 *
 *	burst OPERATION COUNT SERVER-FD ADDRESS PORT [MESSAGE-FILE [PREAMBLE]]
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define QUERIES_AT_ONCE 32

static struct sockaddr_in destination = { .sin_family = AF_INET };
static char message[4096] = "ping", scratch[4096];
static ssize_t message_size = 64;
static const char *preamble;
static const struct timeval patience = { .tv_sec = 5 };
static int server, datagrams;

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static int dial(int fd)
{
	must(connect(fd, (void *)&destination, sizeof(destination)), "connect");
	return fd;
}

static void send_to(long count)
{
	while (count--)
		must(sendto(datagrams, message, message_size, 0, (void *)&destination,
		            sizeof(destination)),
		     "sendto");
}

static void connect_and_close(long count)
{
	while (count--) {
		int client = dial(must(socket(AF_INET, SOCK_STREAM, 0), "socket"));

		close(must(accept(server, NULL, NULL), "accept"));
		close(client);
	}
}

/* The first round trip of TLS without its cryptography, which is the same for all. */
static void say_hello(long count)
{
	while (count--) {
		int client = dial(must(socket(AF_INET, SOCK_STREAM, 0), "socket"));

		if (preamble) {
			must(write(client, preamble, strlen(preamble)), "write");
			must(read(client, scratch, sizeof(scratch)), "read");
		}
		must(write(client, message, message_size), "write");

		int accepted = must(accept(server, NULL, NULL), "accept");

		if (recv(accepted, scratch, message_size, MSG_WAITALL) != message_size)
			errx(1, "the hello did not arrive");
		must(write(accepted, "!", 1), "write");
		must(read(client, scratch, sizeof(scratch)), "read");
		close(accepted);
		close(client);
	}
}

static void look_up(long count)
{
	for (long asked = 0, answered = 0; answered < count; answered++) {
		for (; asked < count && asked - answered < QUERIES_AT_ONCE; asked++) {
			message[0]++; /* the id */
			must(send(datagrams, message, message_size, 0), "send");
		}
		if (must(recv(datagrams, scratch, sizeof(scratch), 0), "recv") <= message_size ||
		    !scratch[7])
			errx(1, "the answer holds no address");
	}
}

static const struct {
	const char *name;
	void (*repeat)(long count);
} operations[] = {
	{ "udp", send_to },
	{ "tcp", connect_and_close },
	{ "hello", say_hello },
	{ "dns", look_up },
	{ 0 },
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	size_t chosen = 0;

	while (argc >= 6 && operations[chosen].name &&
	       strcmp(operations[chosen].name, argv[1]) != 0)
		chosen++;
	if (argc < 6 || !operations[chosen].name ||
	    inet_pton(AF_INET, argv[4], &destination.sin_addr) != 1)
		errx(2, "usage: burst udp|tcp|hello|dns COUNT SERVER-FD ADDRESS PORT [MESSAGE-FILE "
		        "[PREAMBLE]]");

	void (*repeat)(long count) = operations[chosen].repeat;
	long count = strtol(argv[2], NULL, 10);

	server = strtol(argv[3], NULL, 10);
	destination.sin_port = htons(strtol(argv[5], NULL, 10));
	if (argc > 6)
		message_size =
			must(read(must(open(argv[6], O_RDONLY), argv[6]), message, sizeof(message)),
		             argv[6]);
	preamble = argc > 7 ? argv[7] : NULL;
	datagrams = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
	must(setsockopt(datagrams, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)),
	     "setsockopt");
	if (repeat == look_up)
		dial(datagrams);

	while (getchar() == '\n') {
		double start = now();

		repeat(count);
		printf("%.1f\n", (now() - start) / count);
		fflush(stdout);
		if (repeat == send_to && recv(server, scratch, sizeof(scratch), MSG_DONTWAIT) < 0)
			errx(1, "no datagram arrived");
		while (repeat == send_to &&
		       recv(server, scratch, sizeof(scratch), MSG_DONTWAIT) > 0)
			;
	}
	return 0;
}
