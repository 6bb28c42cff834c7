/* beacon FOLDER NAME ADDRESS...: sends "NAME ROUND" by UDP to the echo port of each IPv4 address,
 * as its first act and whenever FOLDER/round changes. Then it makes the file FOLDER/NAME.ROUND. It
 * ends after ten minutes. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE_MS 20000
#define LIFE_MS 600000

/* Once the echo is back, the far side has the datagram. */
static void send_to(const char *address, const char *text)
{
	struct sockaddr_in peer = { .sin_family = AF_INET, .sin_port = htons(7) };
	struct pollfd echo = { .fd = socket(AF_INET, SOCK_DGRAM, 0), .events = POLLIN };

	if (inet_pton(AF_INET, address, &peer.sin_addr) == 1 &&
	    sendto(echo.fd, text, strlen(text), 0, (void *)&peer, sizeof(peer)) > 0)
		poll(&echo, 1, PATIENCE_MS);
	close(echo.fd);
}

int main(int argc, char **argv)
{
	struct pollfd change = { .fd = inotify_init(), .events = POLLIN };
	char round[64], text[256], events[4096];

	if (argc < 3 || chdir(argv[1]) || inotify_add_watch(change.fd, "round", IN_CLOSE_WRITE) < 0)
		return 2;
	do {
		FILE *file = fopen("round", "r");

		if (!file || fscanf(file, "%63s", round) != 1)
			return 2;
		fclose(file);
		snprintf(text, sizeof(text), "%s %s", argv[2], round);
		for (int i = 3; i < argc; i++)
			send_to(argv[i], text);
		snprintf(text, sizeof(text), "%s.%s", argv[2], round);
		close(creat(text, 0644));
	} while (poll(&change, 1, LIFE_MS) == 1 && read(change.fd, events, sizeof(events)) > 0);
	return 0;
}
