#include "sandbox/engine.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "util/net.h"

static bool is_address(const json_t *text)
{
	struct address address;

	return json_is_string(text) && address_parse(json_string_value(text), &address);
}

static bool is_name(const json_t *text)
{
	return json_string_length(text) && json_string_length(text) <= NAME_MAX_LENGTH;
}

static bool is_list_of(const json_t *list, bool (*is_item)(const json_t *item))
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!is_item(json_array_get(list, i)))
			return false;
	return json_is_array(list);
}

int engine_vet(json_t *engine, struct error *error)
{
	json_t *hosts = NULL, *search = NULL, *resolver = NULL, *addresses;
	const char *name;
	bool fits = !json_unpack(engine, "{s?o, s?o, s?o !}", "hosts", &hosts, "search", &search,
	                         "resolver", &resolver) &&
	            (!hosts || json_is_object(hosts)) && (!search || is_list_of(search, is_name)) &&
	            (!resolver || is_address(resolver));

	json_object_foreach(hosts, name, addresses)
		fits &= *name && strlen(name) <= NAME_MAX_LENGTH &&
		        is_list_of(addresses, is_address);
	if (!fits)
		return fail(error, EINVAL,
		            "\"engine\" is {\"hosts\": {NAME: [ADDRESS]}, \"search\": [DOMAIN], "
		            "\"resolver\": ADDRESS}");
	return 0;
}

void engine_each_host(const struct sandbox *sandbox, dns_host_visitor *visit, void *context)
{
	const json_t *addresses, *text;
	struct address address;
	const char *key;
	size_t i;

	json_object_foreach(json_object_get(sandbox->engine, "hosts"), key, addresses) {
		AUTO_FREE char *name = xstrdup(key);

		for (char *at = name; *at; at++)
			*at = tolower((unsigned char)*at);
		json_array_foreach(addresses, i, text)
			if (address_parse(json_string_value(text) ?: "", &address))
				visit(name, &address, 1, context);
	}
}
