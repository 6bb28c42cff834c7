/* The folder that holds one gateway's sockets, and HAProxy's configuration. */
#pragma once

#include <sys/types.h>

/* Both give a non-blocking socket, or a negative errno. The folder's path may have any length. */
int folder_listen(const char *folder, const char *name, int type, mode_t mode);
int folder_connect(const char *folder, const char *name, int type);

void folder_remove(const char *folder);
