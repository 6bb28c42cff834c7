/* first ALLOWED DENIED: its first acts are two connections, to the echo port of IPv4 addresses. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static const char *reach(const char *address)
{
	struct sockaddr_in peer = { .sin_family = AF_INET, .sin_port = htons(7) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char byte = 'x';

	if (fd < 0 || inet_pton(AF_INET, address, &peer.sin_addr) != 1)
		return "failed";
	if (connect(fd, (void *)&peer, sizeof(peer)))
		return errno == EPERM ? "EPERM" : "failed";
	return write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1 ? "ok" : "failed";
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	alarm(20);

	const char *denied = reach(argv[2]), *allowed = reach(argv[1]);

	printf("%s %s\n", allowed, denied);
	return 0;
}
