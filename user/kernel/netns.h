/* Network namespaces, and sockets made inside them. Either keeps its namespace alive. */
#pragma once

#include <sys/types.h>

#include "shared/postern.h"

/* These give zero if they cannot tell. An inode number is used again, a cookie never. */
ino_t netns_inode(int netns);
ino_t netns_inode_of(pid_t thread);
__u64 netns_cookie(int socket);

/* The process lives in the namespace, and has not just sent one thread to visit. */
bool netns_is_home_of(ino_t netns, pid_t pid);

int netns_open_of(pid_t thread);

/* Calls `act` inside a namespace and returns its result. */
int netns_within(int netns, int (*act)(void *context), void *context);

/* A non-blocking socket. */
int netns_socket(int netns, int family, int type, int protocol);
