/* Who may connect to the console: a process of this network namespace that is in no sandbox. */
#pragma once

#include "shared/postern.h"
#include "util/error.h"

/* Succeeds if the client of that connection may. `diag` is from sockets_open(). */
int console_check_client(int diag, const struct endpoint *client, const struct endpoint *console,
                         struct error *error);
