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

/* The edit distance between what was typed and a known word, in any letter case. */
size_t word_distance(const char *typed, const char *word);

/* A token of HTTP, as a method or the name of a header is. */
bool word_is_token(const char *text);
