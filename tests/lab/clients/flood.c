/* usage: flood ADDRESS COUNT [ZONE]
 *
 * Sends datagrams to many ports of ADDRESS, or with ZONE asks it for many names there. It says
 * "flooding" once under way, and goes on until it has sent COUNT and its input has ended. Then it
 * prints how many it sent, and how many of those got EPERM.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <resolv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define BURST 10000
#define PORTS 2000
#define LONGEST_SECONDS 120

static bool is_refused(int fd, struct sockaddr_in to, const char *zone, long serial)
{
	unsigned char message[NS_PACKETSZ] = { 0 };
	char name[NS_MAXDNAME];
	int size = 1;

	to.sin_port = htons(zone ? NS_DEFAULTPORT : 1024 + serial % PORTS);
	if (zone) {
		snprintf(name, sizeof(name), "flood%ld.%s", serial, zone);
		size = res_mkquery(ns_o_query, name, ns_c_in, ns_t_a, NULL, 0, NULL, message,
		                   sizeof(message));
	}
	return sendto(fd, message, size, 0, (void *)&to, sizeof(to)) < 0 && errno == EPERM;
}

static bool input_has_ended(void)
{
	return poll(&(struct pollfd){ .events = POLLIN }, 1, 0) > 0;
}

int main(int argc, char **argv)
{
	struct sockaddr_in to = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	time_t deadline = time(NULL) + LONGEST_SECONDS;
	long sent = 0, refused = 0;

	if (argc < 3 || fd < 0 || inet_pton(AF_INET, argv[1], &to.sin_addr) != 1)
		return 2;
	while ((sent < strtol(argv[2], NULL, 10) || !input_has_ended()) && time(NULL) < deadline) {
		for (int i = 0; i < BURST; i++)
			refused += is_refused(fd, to, argv[3], sent++);
		if (sent == BURST) {
			puts("flooding");
			fflush(stdout);
		}
	}
	printf("%ld %ld\n", sent, refused);
	return 0;
}
