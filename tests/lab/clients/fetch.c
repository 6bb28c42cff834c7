/* fetch HOST [PORT]: prints the reply to a plain HTTP request. It is linked statically to musl. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static int connect_to_any(const struct addrinfo *list)
{
	for (; list; list = list->ai_next) {
		int fd = socket(list->ai_family, list->ai_socktype, 0);

		if (fd < 0)
			continue;
		if (connect(fd, list->ai_addr, list->ai_addrlen) == 0)
			return fd;
		perror("connect");
		close(fd);
	}
	return -1;
}

int main(int argc, char **argv)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *list;

	if (argc < 2)
		return 2;

	int status = getaddrinfo(argv[1], argc > 2 ? argv[2] : "80", &hints, &list);

	if (status) {
		fprintf(stderr, "%s: %s\n", argv[1], gai_strerror(status));
		return 1;
	}

	int fd = connect_to_any(list);

	freeaddrinfo(list);
	if (fd < 0)
		return 1;
	dprintf(fd, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]);

	char buffer[4096];
	ssize_t length;

	while ((length = read(fd, buffer, sizeof(buffer))) > 0)
		fwrite(buffer, 1, length, stdout);
	return length < 0;
}
