#include "policy/ports.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

bool port_read(const char **text, __u16 *port)
{
	char *end;
	unsigned long number = strtoul(*text, &end, 10);

	if (!isdigit((unsigned char)**text) || !number || number > PORT_MAX)
		return false;
	*text = end;
	*port = number;
	return true;
}

static bool read_range(const char **text, __u16 *first, __u16 *last)
{
	if (!port_read(text, first))
		return false;
	*last = *first;
	if (**text == '-') {
		++*text;
		if (!port_read(text, last))
			return false;
	}
	return !**text || **text == ',';
}

static int compare_ranges(const void *one, const void *other)
{
	return (int)((const struct range *)one)->first - (int)((const struct range *)other)->first;
}

static void join_ranges(struct rule *rule)
{
	struct range *kept = rule->ranges;

	qsort(rule->ranges, rule->range_count, sizeof(*kept), compare_ranges);
	for (size_t i = 1; i < rule->range_count; i++) {
		if (rule->ranges[i].first > kept->last + 1)
			*++kept = rule->ranges[i];
		else if (rule->ranges[i].last > kept->last)
			kept->last = rule->ranges[i].last;
	}
	rule->range_count = kept - rule->ranges + 1;
}

int ports_parse(const char *text, enum proto proto, struct rule *rule, struct error *error)
{
	if (!strcmp(text, "*")) {
		*APPEND(rule->ranges, rule->range_count) =
			(struct range){ SERVICE(proto, 0), SERVICE(proto, PORT_MAX) };
		return 0;
	}
	do {
		__u16 first, last;

		if (!read_range(&text, &first, &last))
			return fail(error, EINVAL,
			            "ports are numbers from 1 to 65535, as in :22, :80,443, "
			            ":8000-8100, :123/udp or :*");
		if (first > last)
			return fail(error, EINVAL, "the range of ports runs backwards; write %u-%u",
			            last, first);
		*APPEND(rule->ranges, rule->range_count) =
			(struct range){ SERVICE(proto, first), SERVICE(proto, last) };
	} while (*text++);
	join_ranges(rule);
	return 0;
}

char *ports_format(const struct rule *rule)
{
	enum proto proto = SERVICE_PROTO(rule->ranges[0].first);

	if (rule->portless || proto == PROTO_ICMP)
		return xstrdup(rule->portless ? "" : "/icmp");

	char *text = xalloc(rule->range_count * sizeof(",65534-65535") + sizeof("/udp"));
	char *end = text;

	for (size_t i = 0; i < rule->range_count; i++) {
		unsigned first = SERVICE_PORT(rule->ranges[i].first);
		unsigned last = SERVICE_PORT(rule->ranges[i].last);

		*end++ = i ? ',' : ':';
		end += sprintf(end, !first ? "*" : first == last ? "%u" : "%u-%u", first, last);
	}
	stpcpy(end, proto == PROTO_UDP ? "/udp" : "");
	return text;
}
