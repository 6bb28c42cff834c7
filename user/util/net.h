/* Addresses as text and as socket addresses. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include "shared/address.h"

#define TUN_DEVICE makedev(10, 200) /* the number of /dev/net/tun */

struct address_text {
	char text[INET6_ADDRSTRLEN];
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* Strict: four decimal parts with no leading zeros, or IPv6. */
bool address_parse(const char *text, struct address *address);

/* Mapped addresses come out as IPv4. */
struct address_text address_format(const struct address *address);

/* From the 4 or 16 bytes that AF_INET or AF_INET6 implies. */
struct address address_from_bytes(int family, const void *bytes);

/* Returns the length of `out`. */
socklen_t address_to_socket(const struct address *address, __u16 port, union socket_address *out);

/* False unless the family is AF_INET or AF_INET6. `port` may be NULL. */
bool address_from_socket(const struct sockaddr *socket, struct address *address, __u16 *port);

struct interface_address {
	struct address address;
	__u8 length; /* of its subnet's prefix, counted from IPV4_PREFIX for IPv4 */
	char device[IF_NAMESIZE];
};

/* Both list the addresses of this network namespace's interfaces. The caller frees them. */
int interface_addresses(struct interface_address **addresses, size_t *count);
int address_list_own(struct address **addresses, size_t *count);

/* A non-blocking socket that is connected or connecting, or a negative errno. */
int socket_connect(const struct address *address, __u16 port, int type);

/* The same, with a socket that packet filters take to be that user's. */
#define SOCKET_OWN_USER ((uid_t)(-1))
int socket_connect_as(uid_t user, const struct address *address, __u16 port, int type);

/* Has a TCP socket send at once, since its bytes were held back already, and find a dead peer. */
void socket_prepare_for_relay(int fd);
