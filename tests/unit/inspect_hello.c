/* The ClientHello parser. */
#include <sys/param.h>

#include "support/streams.h"
#include "util/file.h"

#define PADDING 21
#define MASTER_SECRET 23
#define KEY_SHARE 51
#define GREASE 0x3a3a
#define ECH 0xfe0d

/* Where the fields are in a hello of one record whose first extension is the name. */
enum offset {
	AT_RECORD_MAJOR = 1,
	AT_RECORD_LENGTH = 3,
	AT_TYPE = 5,
	AT_LENGTH = 6,
	AT_SESSION_LENGTH = 43,
	AT_CIPHERS_LENGTH = 76,
	AT_COMPRESSION_LENGTH = 80,
	AT_EXTENSIONS_LENGTH = 82,
	AT_EXTENSION_LENGTH = 86,
	AT_NAMES_LENGTH = 88,
	AT_NAME_TYPE = 90,
	AT_NAME_LENGTH = 91,
	AT_NAME = 93,
};

struct bytes {
	size_t size;
	__u8 data[20000];
};

struct extension {
	__u16 type, size;        /* of one that is not the server name */
	const char *name, *more; /* `more` is a second name in the same list */
};

struct recipe {
	const char *label, *names;
	enum inspect_result result;
	struct extension extensions[5];
	size_t record_size; /* or zero for the largest */
};

static void put(struct bytes *out, const void *data, size_t size)
{
	assert_true(out->size + size <= sizeof(out->data));
	memcpy(out->data + out->size, data, size);
	out->size += size;
}

static void put_number(struct bytes *out, size_t value, int width)
{
	while (width--)
		put(out, &(__u8){ value >> 8 * width }, 1);
}

static void put_counted(struct bytes *out, const void *data, size_t size, int width)
{
	put_number(out, size, width);
	put(out, data, size);
}

/* Opaque bytes look like server name extensions, to catch a parser that loses its place. */
static void put_opaque(struct bytes *out, size_t size)
{
	static const char decoy[] = "\0\0\0\x0b\0\x09\0\0\x06x.test";

	for (size_t i = 0; i < size; i++)
		put(out, &decoy[i % (sizeof(decoy) - 1)], 1);
}

static void put_extension(struct bytes *out, const struct extension *extension)
{
	const char *names[] = { extension->name, extension->more, NULL };
	struct bytes list = { 0 };

	put_number(out, extension->type, 2);
	if (!extension->name) {
		put_number(out, extension->size, 2);
		put_opaque(out, extension->size);
		return;
	}
	for (const char **name = names; *name; name++) {
		put_number(&list, TLS_HOST_NAME, 1);
		put_counted(&list, *name, strlen(*name), 2);
	}
	put_number(out, list.size + 2, 2);
	put_counted(out, list.data, list.size, 2);
}

static struct bytes build(const struct recipe *recipe)
{
	struct bytes extensions = { 0 }, body = { 0 }, message = { 0 }, wire = { 0 };
	size_t record_size = recipe->record_size ?: TLS_MAX_RECORD;

	for (const struct extension *each = recipe->extensions; each->type || each->name; each++)
		put_extension(&extensions, each);
	put_number(&body, 0x0303, 2);
	put_opaque(&body, 32); /* the random */
	put_number(&body, 32, 1);
	put_opaque(&body, 32); /* the session */
	put_counted(&body, "\x13\x01", 2, 2);
	put_counted(&body, "\0", 1, 1);
	if (extensions.size)
		put_counted(&body, extensions.data, extensions.size, 2);
	put_number(&message, TLS_CLIENT_HELLO, 1);
	put_counted(&message, body.data, body.size, 3);
	for (size_t at = 0; at < message.size; at += record_size) {
		put(&wire, "\x16\x03\x01", 3);
		put_counted(&wire, message.data + at, MIN(record_size, message.size - at), 2);
	}
	return wire;
}

static struct bytes build_for(const char *name)
{
	return build(&(struct recipe){ .extensions = { { .name = name } } });
}

#define A { .name = "a.test" }
#define OTHER(kind, length) { .type = (kind), .size = (length) }

static void hellos(void **state)
{
	static const struct recipe recipes[] = {
		{ "only a name", "a.test ", INSPECT_DONE, { A }, 0 },
		{ "name first", "a.test ", INSPECT_DONE, { A, OTHER(KEY_SHARE, 38) }, 0 },
		{ "empty one last", "a.test ", INSPECT_DONE, { A, OTHER(MASTER_SECRET, 0) }, 0 },
		{ "4 KB, name last", "a.test ", INSPECT_DONE, { OTHER(KEY_SHARE, 4200), A }, 0 },
		{ "two records", "a.test ", INSPECT_DONE, { OTHER(PADDING, 17000), A }, 0 },
		{ "GREASE", "a.test ", INSPECT_DONE, { OTHER(GREASE, 1), OTHER(ECH, 218), A }, 0 },
		{ "records of 1", "a.test ", INSPECT_DONE, { A, OTHER(PADDING, 9) }, 1 },
		{ "records of 2", "a.test ", INSPECT_DONE, { OTHER(PADDING, 9), A }, 2 },
		{ "records of 91", "a.test ", INSPECT_DONE, { A, OTHER(PADDING, 300) }, 91 },
		{ "case and dot", "a.test ", INSPECT_DONE, { { .name = "A.Test." } }, 0 },
		{ "two dots", "a.test. ", INSPECT_DONE, { { .name = "a.test.." } }, 0 },
		{ "odd bytes", "a\n\xff ", INSPECT_DONE, { { .name = "a\n\xff" } }, 0 },

		{ "no extensions", "", INSPECT_INVALID, { { 0 } }, 0 },
		{ "no name", "", INSPECT_INVALID, { OTHER(ECH, 218) }, 0 },
		{ "empty name", "", INSPECT_INVALID, { { .name = "" }, OTHER(PADDING, 9) }, 0 },
		{ "the root", "", INSPECT_INVALID, { { .name = "." } }, 0 },
		{ "list of two", "", INSPECT_INVALID, { { .name = "a.test", .more = "b" } }, 0 },
		{ "name twice", "a.test ", INSPECT_INVALID, { A, A }, 0 },
		{ "late name",
		  "a.test ",
		  INSPECT_INVALID,
		  { A, OTHER(ECH, 4200), { .name = "b" } },
		  512 },
		{ "huge record", "", INSPECT_INVALID, { A, OTHER(PADDING, 16400) }, 16385 },
	};

	(void)state;
	for (const struct recipe *each = recipes; each < recipes + ARRAY_SIZE(recipes); each++) {
		struct bytes wire = build(each);

		assert_stream(each->label, wire.data, wire.size, each->names, each->result);
	}
}

static void damaged_fields(void **state)
{
	static const struct {
		const char *label;
		enum offset at;
		int change;
	} rows[] = {
		{ "record version", AT_RECORD_MAJOR, -1 },
		{ "long record", AT_RECORD_LENGTH + 1, 1 },
		{ "server hello", AT_TYPE, 1 },
		{ "short message", AT_LENGTH + 2, -1 },
		{ "long message", AT_LENGTH + 2, 1 },
		{ "long session", AT_SESSION_LENGTH, 200 },
		{ "long ciphers", AT_CIPHERS_LENGTH, 1 },
		{ "long compression", AT_COMPRESSION_LENGTH, 100 },
		{ "short extensions", AT_EXTENSIONS_LENGTH + 1, -1 },
		{ "long extensions", AT_EXTENSIONS_LENGTH + 1, 1 },
		{ "short extension", AT_EXTENSION_LENGTH + 1, -1 },
		{ "long extension", AT_EXTENSION_LENGTH + 1, 1 },
		{ "short list", AT_NAMES_LENGTH + 1, -1 },
		{ "long list", AT_NAMES_LENGTH + 1, 1 },
		{ "not a host name", AT_NAME_TYPE, 1 },
		{ "short name", AT_NAME_LENGTH + 1, -1 },
		{ "long name", AT_NAME_LENGTH + 1, 1 },
		{ "zero in the name", AT_NAME + 1, -'.' },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct bytes wire = build_for("a.test");

		assert_memory_equal(wire.data + AT_NAME, "a.test", 6);
		wire.data[rows[i].at] += rows[i].change;
		assert_stream(rows[i].label, wire.data, wire.size, "", INSPECT_INVALID);
	}
}

static void longest_name(void **state)
{
	char name[NAME_SIZE] = "", found[NAME_SIZE] = "";

	(void)state;
	memset(name, 'a', NAME_MAX_LENGTH);
	memset(found, 'a', NAME_MAX_LENGTH);
	name[NAME_MAX_LENGTH] = '.';
	found[NAME_MAX_LENGTH] = ' ';

	struct bytes wire = build_for(name);

	assert_stream("longest", wire.data, wire.size, found, INSPECT_DONE);
	name[NAME_MAX_LENGTH + 1] = 'a';
	wire = build_for(name);
	assert_stream("too long", wire.data, wire.size, "", INSPECT_INVALID);
}

static void records(void **state)
{
	static const char early_data[] = "\x14\x03\x03\0\x01\x01\x17\x03\x03\0\x01x";
	struct bytes wire = build_for("a.test");

	(void)state;
	assert_stream("unfinished", wire.data, wire.size - 1, "", INSPECT_OK);
	put(&wire, early_data, sizeof(early_data) - 1);
	assert_stream("early data", wire.data, wire.size, "a.test ", INSPECT_DONE);
	assert_stream("empty record", "\x16\x03\x01\0\0", 5, "", INSPECT_INVALID);
	assert_stream("SSL 2", "\x80\x2e\x01\x03\x01", 5, "", INSPECT_INVALID);

	wire = build(&(struct recipe){ .extensions = { A }, .record_size = 50 });
	wire.data[TLS_RECORD_HEADER + 50] = TLS_HANDSHAKE + 1;
	assert_stream("other record inside", wire.data, wire.size, "", INSPECT_INVALID);
}

static void chromium(void **state)
{
	AUTO_FREE char *hello = NULL;
	size_t size;

	(void)state;
	assert_int_equal(file_read("tests/fixtures/chromium-hello.bin", 1 << 16, &hello, &size), 0);
	assert_stream("Chromium", hello, size, "allowed.test ", INSPECT_DONE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hellos),       cmocka_unit_test(damaged_fields),
		cmocka_unit_test(longest_name), cmocka_unit_test(records),
		cmocka_unit_test(chromium),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
