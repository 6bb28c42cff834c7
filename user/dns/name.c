#include "dns/name.h"

#include <errno.h>
#include <string.h>

size_t dns_name_size(const __u8 *wire)
{
	size_t at = 0;

	while (wire[at])
		at += 1 + wire[at];
	return at + 1;
}

static void make_canonical(struct dns_name *name)
{
	name->size = dns_name_size(name->wire);
	/* A label's length is at most 63, so it is never taken for a letter. */
	for (size_t i = 0; i < name->size; i++)
		if (name->wire[i] >= 'A' && name->wire[i] <= 'Z')
			name->wire[i] += 'a' - 'A';
}

int dns_name_read(const __u8 *message, const __u8 *end, const __u8 *at, struct dns_name *name)
{
	int used = ns_name_unpack(message, end, at, name->wire, sizeof(name->wire));

	if (used < 0)
		return -EBADMSG;
	make_canonical(name);
	return used;
}

bool dns_name_parse(const char *text, struct dns_name *name)
{
	if (ns_name_pton(text, name->wire, sizeof(name->wire)) < 0)
		return false;
	make_canonical(name);
	return true;
}

bool dns_name_equal(const struct dns_name *one, const struct dns_name *other)
{
	return one->size == other->size && !memcmp(one->wire, other->wire, one->size);
}

static char *format_byte(char *out, __u8 byte)
{
	if ((byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9') || byte == '-' ||
	    byte == '_') {
		*out++ = byte;
		return out;
	}
	*out++ = '\\';
	*out++ = '0' + byte / 100;
	*out++ = '0' + byte / 10 % 10;
	*out++ = '0' + byte % 10;
	return out;
}

void dns_name_format(const struct dns_name *name, char text[DNS_TEXT_SIZE])
{
	char *out = text;

	for (const __u8 *label = name->wire; *label; label += 1 + *label) {
		if (out != text)
			*out++ = '.';
		for (size_t i = 1; i <= *label; i++)
			out = format_byte(out, label[i]);
	}
	if (out == text)
		*out++ = '.';
	*out = '\0';
}

static const char *skip_underscore_label(const char *text)
{
	const char *dot = text && *text == '_' ? strchr(text, '.') : NULL;

	return dot ? dot + 1 : NULL;
}

const char *dns_name_subject(const char *text)
{
	return skip_underscore_label(skip_underscore_label(text)) ?: text;
}

size_t dns_name_stem(const char *text, const char *domain)
{
	size_t length = strlen(text), suffix = strlen(domain) + 1;

	if (length <= suffix || text[length - suffix] != '.')
		return 0;
	return strcmp(text + length - suffix + 1, domain) ? 0 : length - suffix;
}
