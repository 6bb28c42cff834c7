#include "support/dns_packet.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QUESTION_POINTER 0xc00c
#define SRV_TARGET 6 /* where it lies in the record's data */

void packet_put(struct packet *packet, const void *bytes, size_t size)
{
	assert_true(packet->size + size <= sizeof(packet->bytes));
	memcpy(packet->bytes + packet->size, bytes, size);
	packet->size += size;
}

static void put16(struct packet *packet, unsigned value)
{
	packet_put(packet, &(uint16_t){ htons(value) }, 2);
}

static void put32(struct packet *packet, uint32_t value)
{
	packet_put(packet, &(uint32_t){ htonl(value) }, 4);
}

static void put_name(struct packet *packet, const char *name)
{
	int size = ns_name_compress(name, packet->bytes + packet->size,
	                            sizeof(packet->bytes) - packet->size, NULL, NULL);

	assert_true(size > 0);
	packet->size += size;
}

static void count_record(struct packet *packet, ns_sect section)
{
	uint8_t *count = packet->bytes + 4 + 2 * section;

	ns_put16(ns_get16(count) + 1, count);
}

struct packet packet_query(const char *name, int type)
{
	struct packet packet = { NS_HFIXEDSZ, { PACKET_ID >> 8, PACKET_ID & 0xff, 1, 0, 0, 1 } };

	put_name(&packet, name);
	put16(&packet, type);
	put16(&packet, ns_c_in);
	return packet;
}

void packet_add_edns(struct packet *packet, int payload_size, int version)
{
	static const char cookie[] = "\0\12\0\10a secret";

	count_record(packet, ns_s_ar);
	put_name(packet, ".");
	put16(packet, ns_t_opt);
	put16(packet, payload_size);
	put32(packet, version << 16 | NS_OPT_DNSSEC_OK);
	put16(packet, sizeof(cookie) - 1);
	packet_put(packet, cookie, sizeof(cookie) - 1);
}

struct packet packet_response(const struct packet *query, int rcode)
{
	ns_rr question = packet_record(query, ns_s_qd, 0);
	struct packet packet = packet_query(question.name, question.type);

	memcpy(packet.bytes, query->bytes, 2);
	ns_put16(0x8180 | rcode, packet.bytes + 2);
	return packet;
}

void packet_add(struct packet *packet, ns_sect section, const char *owner, int type, uint32_t ttl,
                const void *data, size_t size)
{
	count_record(packet, section);
	put_name(packet, owner);
	put16(packet, type);
	put16(packet, ns_c_in);
	put32(packet, ttl);
	put16(packet, size);
	packet_put(packet, data, size);
}

void packet_add_soa(struct packet *packet, uint32_t ttl, uint32_t minimum)
{
	struct packet data = { 0 };

	put16(&data, QUESTION_POINTER);
	put_name(&data, "admin.test");
	for (int i = 0; i < 4; i++)
		put32(&data, 9999);
	put32(&data, minimum);
	packet_add(packet, ns_s_ns, "test", ns_t_soa, ttl, data.bytes, data.size);
}

void packet_add_address(struct packet *packet, const char *owner, uint32_t ttl, const char *text)
{
	bool ipv6 = strchr(text, ':');
	uint8_t bytes[16];

	assert_int_equal(inet_pton(ipv6 ? AF_INET6 : AF_INET, text, bytes), 1);
	packet_add(packet, ns_s_an, owner, ipv6 ? ns_t_aaaa : ns_t_a, ttl, bytes, ipv6 ? 16 : 4);
}

void packet_add_alias(struct packet *packet, const char *owner, uint32_t ttl, const char *target)
{
	struct packet data = { 0 };

	put_name(&data, target);
	packet_add(packet, ns_s_an, owner, ns_t_cname, ttl, data.bytes, data.size);
}

void packet_add_service(struct packet *packet, const char *owner, const char *target)
{
	struct packet data = { .size = SRV_TARGET };

	put_name(&data, target);
	packet_add(packet, ns_s_an, owner, ns_t_srv, 60, data.bytes, data.size);
}

void packet_mutate(struct packet *packet, unsigned *seed)
{
	static const uint8_t telling[] = { 0, 1, 12, 63, 64, 0x80, 0xc0, 0xff, '.', '\\' };

	for (int left = 1 + rand_r(seed) % 3; left && packet->size; left--) {
		size_t at = rand_r(seed) % packet->size;
		int kind = rand_r(seed) % 12;

		if (kind == 0)
			packet->size = at;
		else if (kind == 1)
			put16(packet, rand_r(seed));
		else if (kind < 7)
			packet->bytes[at] = telling[rand_r(seed) % sizeof(telling)];
		else
			packet->bytes[at] = rand_r(seed);
	}
}

static ns_msg parse(const struct packet *packet)
{
	ns_msg parsed;

	assert_int_equal(ns_initparse(packet->bytes, packet->size, &parsed), 0);
	return parsed;
}

int packet_flag(const struct packet *packet, ns_flag flag)
{
	return ns_msg_getflag(parse(packet), flag);
}

int packet_count(const struct packet *packet, ns_sect section)
{
	return ns_msg_count(parse(packet), section);
}

ns_rr packet_record(const struct packet *packet, ns_sect section, int index)
{
	ns_msg parsed = parse(packet);
	ns_rr record;

	assert_int_equal(ns_parserr(&parsed, section, index, &record), 0);
	return record;
}

static void describe(const ns_rr *record, char text[NS_MAXDNAME])
{
	size_t skip = record->type == ns_t_srv ? SRV_TARGET : record->type == ns_t_mx ? 2 : 0;

	if (record->type == ns_t_a || record->type == ns_t_aaaa)
		inet_ntop(record->type == ns_t_a ? AF_INET : AF_INET6, record->rdata, text,
		          NS_MAXDNAME);
	else if (skip || record->type == ns_t_cname)
		assert_true(ns_name_ntop(record->rdata + skip, text, NS_MAXDNAME) > 0);
	else
		snprintf(text, NS_MAXDNAME, "(%d bytes)", record->rdlength);
}

const char *packet_summary(const struct packet *packet)
{
	static const char *const codes[16] = { "NOERROR",  "FORMERR", "SERVFAIL",
		                               "NXDOMAIN", "NOTIMP",  "REFUSED" };
	static char summary[16384];

	if (!packet->size)
		return "silence";

	FILE *out = fmemopen(summary, sizeof(summary), "w");

	assert_true(packet_flag(packet, ns_f_qr));
	fputs(codes[packet_flag(packet, ns_f_rcode)] ?: "unknown", out);
	for (int i = 0; i < packet_count(packet, ns_s_an); i++) {
		ns_rr question = packet_record(packet, ns_s_qd, 0);
		ns_rr record = packet_record(packet, ns_s_an, i);
		char text[NS_MAXDNAME];

		assert_string_equal(record.name, question.name);
		assert_int_equal(record.type, question.type);
		describe(&record, text);
		fprintf(out, " %u %s", record.ttl, text);
	}
	fclose(out);
	return summary;
}
