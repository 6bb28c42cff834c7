/* Builds and reads DNS messages for tests, with none of the product's code. */
#pragma once

#include <arpa/nameser.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define UNUSED __attribute__((unused))

#define PACKET_ID 0x1234

struct packet {
	size_t size;
	uint8_t bytes[8192];
};

void packet_put(struct packet *packet, const void *bytes, size_t size);
struct packet packet_query(const char *name, int type);
void packet_add_edns(struct packet *packet, int payload_size, int version);

/* The query's header and question, as a response. */
struct packet packet_response(const struct packet *query, int rcode);

/* Sections have to be filled in order. The last three add to the answer. */
void packet_add(struct packet *packet, ns_sect section, const char *owner, int type, uint32_t ttl,
                const void *data, size_t size);
void packet_add_soa(struct packet *packet, uint32_t ttl, uint32_t minimum);
void packet_add_address(struct packet *packet, const char *owner, uint32_t ttl, const char *text);
void packet_add_alias(struct packet *packet, const char *owner, uint32_t ttl, const char *target);
void packet_add_service(struct packet *packet, const char *owner, const char *target);

/* Changes, cuts or extends it in a few places, by the seed. */
void packet_mutate(struct packet *packet, unsigned *seed);

/* These fail the test unless the whole message is well formed. */
int packet_flag(const struct packet *packet, ns_flag flag);
int packet_count(const struct packet *packet, ns_sect section);
ns_rr packet_record(const struct packet *packet, ns_sect section, int index);

/* As in "NOERROR 60 192.0.2.1 60 192.0.2.2": the code, then each answer's TTL and its address or
 * target. Every answer must belong to the question. Valid until the next call. */
const char *packet_summary(const struct packet *packet);
