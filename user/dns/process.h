/* The resolver process: the responder in a jail, with the daemon at the other end. */
#pragma once

#include "util/error.h"

/* Its argv[0]. */
#define DNS_PROCESS_NAME "postern-resolver"

/* The part of dns_process_main() that enters the jail. */
void dns_process_confine(void);

_Noreturn void dns_process_main(void);

/* Finds out whether this machine lets the process confine itself. */
int dns_process_probe(struct error *error);
