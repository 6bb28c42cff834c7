/* The input is a watch's stream, and a list. */
#include "kubernetes/splitter.h"

#include <sys/param.h>

#include "fuzz/fuzz.h"

static void collect(void *objects, const json_t *object)
{
	assert(json_is_object(object));
	json_array_append_new(objects, json_deep_copy(object));
}

static json_t *split(bool is_list, const char *data, size_t size, size_t step)
{
	json_t *objects = json_array();
	struct splitter splitter = { .is_list = is_list, .take = collect, .context = objects };
	bool fine = true;

	for (size_t i = 0; i < size && fine; i += step)
		fine = splitter_feed(&splitter, data + i, MIN(step, size - i));

	json_t *result = json_pack("{sb so so*}", "fine", fine, "objects", objects, "envelope",
	                           splitter_envelope(&splitter));

	splitter_clear(&splitter);
	return result;
}

/* What jansson reads, the splitter reads alike, unless it has something to replace. */
static void check_against_jansson(const char *data, size_t size, const json_t *result)
{
	AUTO_JSON json_t *whole = json_loadb(data, size, JSON_DECODE_INT_AS_REAL, NULL);
	size_t brackets = 0;

	if (!json_is_object(whole) || memchr(data, 0, size))
		return;
	for (size_t i = 0; i < size; i++)
		brackets += data[i] == '[' || data[i] == '{';

	const json_t *objects = json_object_get(result, "objects");

	assert(json_is_true(json_object_get(result, "fine")) && json_array_size(objects) == 1);
	assert(brackets > SPLITTER_MAX_DEPTH || json_equal(whole, json_array_get(objects, 0)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	for (int is_list = 0; is_list < 2; is_list++) {
		AUTO_JSON json_t *whole = split(is_list, (const char *)data, size, size);
		AUTO_JSON json_t *pieces = split(is_list, (const char *)data, size, 1);

		assert(json_equal(whole, pieces));
		if (!is_list)
			check_against_jansson((const char *)data, size, whole);
	}
	return 0;
}
