/* Reads hosts in other tools' syntax, and subtracts prefixes from each other. */
#include <errno.h>
#include <string.h>

#include "import/importer.h"
#include "util/net.h"
#include "util/text.h"

/* Would the source read these wildcards as a policy does, once a leading "*." is "**."? */
static bool wildcards_are_supported(const char *text, enum wildcards wildcards)
{
	if (*text == '.')
		return false;
	if (wildcards == WILDCARDS_ONE)
		return strchr(text, '*') == strrchr(text, '*');
	for (const char *star = text; (star = strchr(star, '*')); star++) {
		bool whole = (star == text || star[-1] == '.') && (!star[1] || star[1] == '.');

		if (wildcards == WILDCARDS_NONE ||
		    (wildcards != WILDCARDS_AS_IN_POLICY && !whole) ||
		    (wildcards == WILDCARDS_LEADING && star != text))
			return false;
	}
	return true;
}

/* A policy's grammar is richer than most, so an entry must not mean more there than in its
 * source. */
static const char *why_unsupported(const char *text, const struct host *host,
                                   const struct dialect *dialect)
{
	if (dialect->deny)
		return NULL;
	if (!wildcards_are_supported(text, dialect->wildcards))
		return "the source format has no such wildcard";
	if (strchr(text, '/') && !dialect->prefixes)
		return "the source format has no prefixes here";
	if (*text == '_' && strncasecmp(text, host->text, strlen(host->text)) != 0)
		return "a rule for a service name would open its whole host";
	if (dialect->public_only && (host->kind == HOST_LOCALHOST ||
	                             (host->kind == HOST_PREFIX && prefix_is_guarded(host))))
		return "the source tool refuses private addresses";
	if (dialect->kinds == NAMES_ONLY &&
	    (host->kind == HOST_PREFIX || host->kind == HOST_LOCALHOST))
		return "the source format takes only remote names here";
	if (dialect->kinds == ADDRESSES_ONLY && host->kind != HOST_PREFIX)
		return "the source format takes only addresses here";
	if (dialect->qualified && host->kind == HOST_NAME && !strchr(host->text, '.'))
		return "in a policy, a name of one label opens private addresses, and in the "
		       "source it does not";
	return NULL;
}

bool hosts_read(struct import *import, const char *where, const char *text,
                const struct dialect *dialect, struct hosts *hosts)
{
	if (!text) {
		import_drop(import, where, dialect->deny, "it is not a string");
		return false;
	}

	bool deep = dialect->wildcards != WILDCARDS_AS_IN_POLICY && text_starts_with(text, "*.");
	AUTO_FREE char *ours = xasprintf("%s%s", deep ? "*" : "", text);
	const char *shown = import_safe_text(text), *why;
	struct host host = { 0 };
	struct error error;

	if (host_parse(ours, &host, &error))
		why = shown == text ? error.text : "it is not a name or an address";
	else
		why = why_unsupported(text, &host, dialect);
	if (!why) {
		*APPEND(hosts->items, hosts->count) = host;
		return true;
	}

	AUTO_FREE char *what = shown == text ? xasprintf("%s (%s)", where, text) : xstrdup(where);

	import_drop(import, what, dialect->deny, why);
	free(host.text);
	return false;
}

bool hosts_read_list(struct import *import, const json_t *object, const char *key,
                     const struct dialect *dialect, struct hosts *hosts)
{
	const json_t *list = import_array(import, object, key), *item;
	bool all = true;
	size_t index;

	json_array_foreach(list, index, item) {
		AUTO_FREE char *where = xasprintf("%s[%zu]", key, index);

		all &= hosts_read(import, where, json_string_value(item), dialect, hosts);
	}
	return all;
}

static bool contains(const struct host *outer, const struct host *inner)
{
	struct address masked = prefix_mask(&inner->address, outer->length);

	return outer->kind == HOST_PREFIX && inner->kind == HOST_PREFIX &&
	       address_is_ipv4(&outer->address) == address_is_ipv4(&inner->address) &&
	       outer->length <= inner->length && address_equal(&masked, &outer->address);
}

static void keep_piece(const struct host *piece, struct hosts *rest)
{
	struct host *kept = APPEND(rest->items, rest->count);

	*kept = *piece;
	kept->text =
		xasprintf("%s/%u", address_format(&piece->address).text,
	                  piece->length - (address_is_ipv4(&piece->address) ? IPV4_PREFIX : 0));
}

/* Prefixes come first, by family and address. A prefix precedes those inside it. */
static int compare_hosts(const void *first, const void *second)
{
	const struct host *one = first, *other = second;

	if (one->kind != HOST_PREFIX || other->kind != HOST_PREFIX)
		return (other->kind == HOST_PREFIX) - (one->kind == HOST_PREFIX)
		               ?: strcmp(one->text, other->text);
	return address_is_ipv4(&other->address) - address_is_ipv4(&one->address)
	               ?: memcmp(&one->address, &other->address, sizeof(one->address))
	               ?: one->length - other->length;
}

void hosts_merge(struct hosts *hosts)
{
	size_t kept = 0;

	if (hosts->count)
		qsort(hosts->items, hosts->count, sizeof(*hosts->items), compare_hosts);
	for (size_t i = 0; i < hosts->count; i++) {
		if (kept && contains(&hosts->items[kept - 1], &hosts->items[i]))
			free(hosts->items[i].text);
		else
			hosts->items[kept++] = hosts->items[i];
	}
	hosts->count = kept;
}

/* The index of the first host that sorts after `key`. */
static size_t upper_bound(const struct hosts *sorted, const struct host *key)
{
	size_t low = 0, high = sorted->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare_hosts(&sorted->items[middle], key) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* A piece inside a private range that is longer than `guard` bits is left out: a rule for it would
 * open private or metadata addresses that a rule for the whole prefix leaves closed. */
static void split(const struct host *piece, const struct hosts *holes, __u32 guard,
                  struct hosts *rest)
{
	/* The holes are disjoint, so only the piece's two neighbours need a look. */
	size_t next = upper_bound(holes, piece);

	if (prefix_guard_length(piece) > guard ||
	    (next && contains(&holes->items[next - 1], piece)))
		return;
	if (next == holes->count || !contains(piece, &holes->items[next])) {
		keep_piece(piece, rest);
		return;
	}

	struct host half = { HOST_PREFIX, NULL, piece->address, piece->length + 1 };

	split(&half, holes, guard, rest);
	half.address.bytes[piece->length / 8] |= 0x80 >> piece->length % 8;
	/* As a piece of an IPv6 prefix, ::ffff:0:0/96 must not become all of IPv4. */
	if (address_is_ipv4(&half.address) == address_is_ipv4(&piece->address))
		split(&half, holes, guard, rest);
}

void hosts_subtract(const struct host *whole, const struct hosts *holes, bool deny,
                    struct hosts *rest)
{
	if (whole->kind == HOST_PREFIX)
		split(whole, holes, deny ? ADDRESS_BITS : prefix_guard_length(whole), rest);
	else
		*APPEND(rest->items, rest->count) =
			(struct host){ .kind = whole->kind, .text = xstrdup(whole->text) };
}

void hosts_clear(struct hosts *hosts)
{
	for (size_t i = 0; i < hosts->count; i++)
		free(hosts->items[i].text);
	free(hosts->items);
	*hosts = (struct hosts){ 0 };
}
