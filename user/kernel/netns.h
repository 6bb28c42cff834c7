/* Network namespaces, and sockets made inside them. Either keeps its namespace alive. */
#pragma once

#include <sys/types.h>

#include "shared/postern.h"

/* The kernel reuses a namespace's inode number, but never its cookie. The inode is zero for a
 * thread that has exited. */
int netns_inode(int netns, ino_t *inode);
int netns_inode_of(pid_t thread, ino_t *inode);
int netns_cookie(int socket, __u64 *cookie);

/* Whether the thread, or every thread of the process, is inside: 1, 0 or a negative errno. */
int netns_has_thread(ino_t netns, pid_t thread);
int netns_has_process(ino_t netns, pid_t pid);

/* -ENOENT means that the thread has exited. */
int netns_open_of(pid_t thread);

/* Calls `act` inside a namespace and returns its result. */
int netns_within(int netns, int (*act)(void *context), void *context);

/* A non-blocking socket. */
int netns_socket(int netns, int family, int type, int protocol);
