/* inject DEVICE MAC PACKET: sends an IPv4 packet through a packet socket, which no cgroup hook
 * sees. MAC and PACKET are in hex. */
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>

static size_t unhex(const char *text, unsigned char *bytes, size_t room)
{
	size_t size = 0;

	for (; size < room && text[0] && text[1]; text += 2)
		bytes[size++] = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
	return size;
}

int main(int argc, char **argv)
{
	struct sockaddr_ll to = { .sll_family = AF_PACKET, .sll_protocol = htons(ETHERTYPE_IP) };
	unsigned char packet[1500];

	if (argc != 4)
		return 2;
	to.sll_ifindex = (int)if_nametoindex(argv[1]);
	to.sll_halen = unhex(argv[2], to.sll_addr, ETH_ALEN);

	size_t size = unhex(argv[3], packet, sizeof(packet));
	int fd = socket(AF_PACKET, SOCK_DGRAM, 0);

	if (fd < 0) {
		perror("socket");
		return 2;
	}
	return sendto(fd, packet, size, 0, (struct sockaddr *)&to, sizeof(to)) < 0;
}
