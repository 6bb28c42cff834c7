/* The ports in an entry. */
#pragma once

#include "policy/rule.h"

#define PORT_MAX 65535

/* Reads "22", "8000-8100", "80,443" or "*" into the rule's ranges. */
int ports_parse(const char *text, enum proto proto, struct rule *rule, struct error *error);

/* What follows the host in the rule's canonical spelling. The caller frees it. */
char *ports_format(const struct rule *rule);

/* Reads one port from 1 to PORT_MAX, and steps past it. */
bool port_read(const char **text, __u16 *port);
