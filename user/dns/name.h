/* Domain names in their one canonical form: uncompressed, and in lower case. */
#pragma once

#include <arpa/nameser.h>
#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

struct dns_name {
	__u8 size;
	__u8 wire[NS_MAXCDNAME];
};

/* Holds the longest name with every byte spelled \DDD. */
#define DNS_TEXT_SIZE (4 * NS_MAXCDNAME + 1)

/* The size of a valid uncompressed name. */
size_t dns_name_size(const __u8 *wire);

/* Reads the name at `at` in a message. Returns the bytes that it takes up there, or -EBADMSG. */
int dns_name_read(const __u8 *message, const __u8 *end, const __u8 *at, struct dns_name *name);

bool dns_name_parse(const char *text, struct dns_name *name);
bool dns_name_equal(const struct dns_name *one, const struct dns_name *other);

/* No final dot, but the root is ".". Any byte but a letter, a digit, '-' and '_' is spelled \DDD,
 * so a dot in the text always parts two labels. */
void dns_name_format(const struct dns_name *name, char text[DNS_TEXT_SIZE]);

/* The rest take such text. */

/* The NAME in _service._protocol.NAME, or else the whole text. */
const char *dns_name_subject(const char *text);

/* The length of STEM if the text is STEM.DOMAIN, or else zero. */
size_t dns_name_stem(const char *text, const char *domain);
