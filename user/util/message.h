/* Messages on a SOCK_SEQPACKET socket, each with at most one descriptor. Both calls return as
 * sendmsg() and recvmsg() do. */
#pragma once

#include <sys/types.h>

/* Passes a copy of `fd`, unless it is negative. It never blocks. */
ssize_t message_send(int socket, const void *bytes, size_t size, int fd);

/* `*fd` gets a descriptor that came along, or -1. If `fd` is NULL, the kernel discards any. The
 * result is the whole message's size, which may exceed `capacity`. */
ssize_t message_receive(int socket, void *bytes, size_t capacity, int *fd);
