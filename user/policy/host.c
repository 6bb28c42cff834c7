#include "policy/host.h"

#include <errno.h>
#include <string.h>

#include "policy/name.h"
#include "util/net.h"
#include "util/text.h"

#define DIGITS "0123456789"

struct address prefix_mask(const struct address *address, unsigned length)
{
	struct address masked = { 0 };

	memcpy(masked.bytes, address->bytes, length / 8);
	if (length % 8)
		masked.bytes[length / 8] = address->bytes[length / 8] & (0xff00 >> length % 8);
	return masked;
}

unsigned prefix_guard_length(const struct host *prefix)
{
	/* A wider prefix may start at a metadata address, as 192.0.0.192/26 does. */
	unsigned guard = prefix->length == ADDRESS_BITS ? guard_length(&prefix->address)
	                                                : private_range_length(&prefix->address);

	return prefix->length >= guard ? guard : 0;
}

bool prefix_is_guarded(const struct host *prefix)
{
	return prefix_guard_length(prefix);
}

size_t host_prefixes(const struct host *host, struct host prefixes[2])
{
	prefixes[0] = prefixes[1] = (struct host){ HOST_PREFIX, NULL, host->address, host->length };
	if (host->kind != HOST_LOCALHOST)
		return host->kind == HOST_PREFIX;
	prefixes[0].address = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	prefixes[1].address = (struct address){ .words[3] = BE32(1) };
	prefixes[0].length = prefixes[1].length = ADDRESS_BITS;
	return 2;
}

static char *prefix_format(const struct address *address, unsigned length)
{
	if (length == ADDRESS_BITS)
		return xstrdup(address_format(address).text);
	return xasprintf("%s/%u", address_format(address).text,
	                 address_is_ipv4(address) ? length - IPV4_PREFIX : length);
}

/* No top-level domain is a number, and the C library reads any such name as an address. */
static bool ends_in_number(const char *text)
{
	const char *dot = strrchr(text, '.');
	const char *last = dot ? dot + 1 : text;

	if (!strncasecmp(last, "0x", 2))
		return !last[2 + strspn(last + 2, DIGITS "abcdefABCDEF")];
	return *last && !last[strspn(last, DIGITS)];
}

static bool looks_like_address(const char *text)
{
	return strchr(text, ':') || ends_in_number(text) ||
	       (strspn(text, DIGITS) && strchr(text, '.') && !text[strspn(text, DIGITS ".*-")]);
}

static int refuse_address(const char *text, struct error *error)
{
	size_t parts = 1;
	bool octal = false;

	for (const char *at = text; *at; at++) {
		parts += *at == '.';
		octal |= (at == text || at[-1] == '.') && at[0] == '0' && strspn(at + 1, DIGITS);
	}
	if (strchr(text, '%'))
		return fail(error, EINVAL, "a rule holds on every interface; remove the %%zone");
	if (strchr(text, ':'))
		return fail(error, EINVAL,
		            "this is no IPv6 address; write NAME:PORT or [ADDRESS]:PORT");
	if (!text[strspn(text, DIGITS ".*-")] && strpbrk(text, "*-"))
		return fail(error, EINVAL,
		            "write a range of addresses as a prefix, like 10.0.5.0/24");
	if (text[strspn(text, DIGITS ".")])
		return fail(error, EINVAL,
		            "it ends in a number, so it is ambiguous: no name does, and an "
		            "address is four decimal numbers");
	if (parts == 1)
		return fail(error, EINVAL,
		            "a number alone is ambiguous; write an address in four parts, or "
		            "ports right after their host, in quotes: \"example.com:80,443\"");
	if (octal)
		return fail(error, EINVAL,
		            "a leading zero is ambiguous, as some programs read it as octal; "
		            "write each part in decimal without one");
	if (parts < 4)
		return fail(error, EINVAL,
		            "an address of %zu parts is ambiguous, as programs fill in the rest "
		            "differently; write all four, with a /LENGTH for a network",
		            parts);
	return fail(error, EINVAL, "an IPv4 address is four numbers from 0 to 255");
}

static int parse_length(const char *text, bool ipv6, __u8 *length, struct error *error)
{
	unsigned most = ipv6 ? ADDRESS_BITS : ADDRESS_BITS - IPV4_PREFIX;
	unsigned long bits = strtoul(text, NULL, 10);

	if (!*text || text[strspn(text, DIGITS)] || bits > most)
		return fail(error, EINVAL, "after the slash comes a prefix length from 0 to %u",
		            most);
	*length = bits + ADDRESS_BITS - most;
	return 0;
}

/* A destination that embeds an IPv4 address is decided by that address, so a rule for it must be
 * IPv4 too. */
static int unwrap_ipv4(struct host *host, struct error *error)
{
	struct address inner = address_canonical(&host->address);
	bool six_to_four = host->address.bytes[0] == 0x20;

	if (!address_is_ipv4(&inner) || host->length < (six_to_four ? 16 : IPV4_PREFIX))
		return 0;
	if (six_to_four)
		return fail(error, EINVAL,
		            "6to4 addresses are judged by the IPv4 address inside, here %s, which "
		            "covers more; write an IPv4 rule",
		            address_format(&inner).text);
	if (host->length == IPV4_PREFIX)
		return fail(error, EINVAL,
		            "these addresses are judged by the IPv4 address inside, so this would "
		            "cover all of IPv4; if you mean that, write 0.0.0.0/0");
	host->address = inner;
	return 0;
}

static int parse_prefix(const char *text, const char *length, struct host *host,
                        struct error *error)
{
	bool ipv6 = strchr(text, ':');

	*host = (struct host){ .kind = HOST_PREFIX, .length = ADDRESS_BITS };
	if (!address_parse(text, &host->address))
		return refuse_address(text, error);
	if (length && parse_length(length, ipv6, &host->length, error))
		return -EINVAL;

	struct address network = prefix_mask(&host->address, host->length);

	if (!address_equal(&network, &host->address)) {
		AUTO_FREE char *whole = prefix_format(&network, host->length);

		return fail(
			error, EINVAL,
			"this is ambiguous: write %s for the one address, or %s for the network",
			text, whole);
	}
	if (ipv6 && unwrap_ipv4(host, error))
		return -EINVAL;
	host->text = prefix_format(&host->address, host->length);
	return 0;
}

int host_parse(const char *text, struct host *host, struct error *error)
{
	AUTO_FREE char *copy = xstrdup(text);
	AUTO_FREE char *name = NULL;
	char *length = copy;

	strsep(&length, "/");
	if (text_ends_with(copy, ".") && !text_ends_with(copy, "..") && copy[1])
		copy[strlen(copy) - 1] = '\0';
	if (looks_like_address(copy))
		return parse_prefix(copy, length, host, error);
	if (name_parse(copy, &name, error))
		return -EINVAL;
	if (length)
		return fail(error, EINVAL,
		            "an entry cannot hold a path; write %1$s, or to judge its requests, "
		            "{to: \"%1$s\", http: [\"GET /PATH\"]}",
		            name);
	if (looks_like_address(name))
		return fail(error, EINVAL, "this reads as the address %s; write it plainly", name);

	*host = (struct host){ .kind = HOST_NAME };
	if (name[0] == '.' || strchr(name, '*'))
		host->kind = HOST_PATTERN;
	else if (!strcmp(name, "localhost"))
		host->kind = HOST_LOCALHOST;
	host->text = TAKE(name);
	return 0;
}
