/* The Unix sockets in the state folder. */
#pragma once

#include "util/error.h"

/* A non-blocking listener that only its owner can reach. It replaces whatever is at the path. */
int socket_listen_privately(const char *path, struct error *error);
