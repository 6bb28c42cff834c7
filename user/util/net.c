#include "util/net.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "util/alloc.h"

bool address_parse(const char *text, struct address *address)
{
	*address = address_from_ipv4(0);
	return inet_pton(AF_INET, text, &address->words[3]) == 1 ||
	       inet_pton(AF_INET6, text, address->bytes) == 1;
}

struct address_text address_format(const struct address *address)
{
	struct address_text out;

	if (address_is_ipv4(address))
		inet_ntop(AF_INET, &address->words[3], out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, address->bytes, out.text, sizeof(out.text));
	return out;
}

struct address address_from_bytes(int family, const void *bytes)
{
	struct address address = address_from_ipv4(0);

	if (family == AF_INET)
		memcpy(&address.words[3], bytes, 4);
	else
		memcpy(address.bytes, bytes, 16);
	return address;
}

socklen_t address_to_socket(const struct address *address, __u16 port, union socket_address *out)
{
	if (address_is_ipv4(address)) {
		out->ipv4 = (struct sockaddr_in){ .sin_family = AF_INET,
			                          .sin_port = htons(port),
			                          .sin_addr = { address->words[3] } };
		return sizeof(out->ipv4);
	}
	out->ipv6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
	memcpy(&out->ipv6.sin6_addr, address->bytes, sizeof(address->bytes));
	return sizeof(out->ipv6);
}

bool address_from_socket(const struct sockaddr *socket, struct address *address, __u16 *port)
{
	const struct sockaddr_in *ipv4 = (const void *)socket;
	const struct sockaddr_in6 *ipv6 = (const void *)socket;

	if (socket->sa_family == AF_INET)
		*address = address_from_bytes(AF_INET, &ipv4->sin_addr);
	else if (socket->sa_family == AF_INET6)
		*address = address_from_bytes(AF_INET6, &ipv6->sin6_addr);
	else
		return false;
	if (port)
		*port = ntohs(socket->sa_family == AF_INET ? ipv4->sin_port : ipv6->sin6_port);
	return true;
}

static __u8 prefix_length(const struct sockaddr *netmask)
{
	struct address mask;

	if (!netmask || !address_from_socket(netmask, &mask, NULL))
		return ADDRESS_BITS;
	if (netmask->sa_family == AF_INET)
		return IPV4_PREFIX + __builtin_popcount(mask.words[3]);
	return __builtin_popcountll(mask.halves[0]) + __builtin_popcountll(mask.halves[1]);
}

int interface_addresses(struct interface_address **addresses, size_t *count)
{
	struct ifaddrs *list;

	*addresses = NULL;
	*count = 0;
	if (getifaddrs(&list) < 0)
		return -errno;
	for (const struct ifaddrs *item = list; item; item = item->ifa_next) {
		struct interface_address one = { .length = prefix_length(item->ifa_netmask) };

		snprintf(one.device, sizeof(one.device), "%s", item->ifa_name);
		if (item->ifa_addr && address_from_socket(item->ifa_addr, &one.address, NULL))
			*APPEND(*addresses, *count) = one;
	}
	freeifaddrs(list);
	return 0;
}

int address_list_own(struct address **addresses, size_t *count)
{
	AUTO_FREE struct interface_address *all = NULL;
	int result = interface_addresses(&all, count);

	*addresses = xalloc(*count * sizeof(**addresses));
	for (size_t i = 0; i < *count; i++)
		(*addresses)[i] = all[i].address;
	return result;
}

int socket_connect(const struct address *address, __u16 port, int type)
{
	return socket_connect_as(SOCKET_OWN_USER, address, port, type);
}

int socket_connect_as(uid_t user, const struct address *address, __u16 port, int type)
{
	union socket_address to;
	socklen_t length = address_to_socket(address, port, &to);
	AUTO_CLOSE int fd = socket(to.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || (user != SOCKET_OWN_USER && fchown(fd, user, -1)) ||
	    (connect(fd, &to.any, length) && errno != EINPROGRESS))
		return -errno;
	return take_fd(&fd);
}

void socket_prepare_for_relay(int fd)
{
	int on = 1, idle_seconds = 60, interval_seconds = 20;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof(idle_seconds));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval_seconds, sizeof(interval_seconds));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
}
