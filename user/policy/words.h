/* The words for verdicts that events, `explain` and hints share. */
#pragma once

#include "policy/ruleset.h"

const char *reason_word(enum reason reason);
const char *check_word(enum check check);

/* "tcp", "udp", "icmp", or the name or number of another IP protocol. */
struct proto_word {
	char text[16];
};
struct proto_word proto_word(__u32 service);
