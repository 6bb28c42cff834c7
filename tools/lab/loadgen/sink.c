/* The far side's server. It reads each connection to its end, and answers with the number of bytes
 * that it received. It discards datagrams. */
#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "loadgen.h"

#define MAX_CLIENTS (1 << 16)
#define BATCH 64

static long received[MAX_CLIENTS]; /* by descriptor */

static int open_port(int type)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(SINK_PORT) };
	int fd = open_socket(type | SOCK_NONBLOCK);

	must(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)), "SO_REUSEADDR");
	must(bind(fd, (void *)&any, sizeof(any)), "bind");
	return fd;
}

static void follow(int epoll, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	must(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static void accept_clients(int epoll, int listener)
{
	for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
		received[fd % MAX_CLIENTS] = 0;
		follow(epoll, fd);
	}
	if (errno != EAGAIN && errno != ECONNABORTED)
		must(-1, "accept");
}

static void serve_client(int fd)
{
	static char buffer[1 << 20];
	ssize_t size = read(fd, buffer, sizeof(buffer));

	if (size > 0) {
		received[fd % MAX_CLIENTS] += size;
	} else if (!size || errno != EAGAIN) {
		dprintf(fd, "%ld", received[fd % MAX_CLIENTS]);
		close(fd);
	}
}

void command_sink(const long *numbers)
{
	int epoll = must(epoll_create1(0), "epoll_create1"), listener = open_port(SOCK_STREAM);
	struct epoll_event events[BATCH];

	(void)numbers;
	open_port(SOCK_DGRAM); /* never read: it only keeps ICMP errors from being sent */
	must(listen(listener, MAX_CLIENTS), "listen");
	follow(epoll, listener);
	follow(epoll, STDIN_FILENO);
	say_ready();
	for (bool ended = false; !ended;) {
		int count = epoll_wait(epoll, events, BATCH, -1);

		for (int i = 0; i < count; i++)
			if (events[i].data.fd == STDIN_FILENO)
				ended = true;
			else if (events[i].data.fd == listener)
				accept_clients(epoll, listener);
			else
				serve_client(events[i].data.fd);
	}
	puts("{}");
}
