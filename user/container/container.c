#include "container/container.h"

#include <errno.h>
#include <ifaddrs.h>
#include <string.h>

#include "util/cgroup.h"
#include "util/net.h"
#include "util/text.h"

#define FULL_ID 64
#define SHORT_ID 12

static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, make());
	return json_object_get(object, key);
}

static json_t *engine_of(struct container *container)
{
	container->engine = container->engine ?: json_object();
	return container->engine;
}

void container_note_host(struct container *container, const char *name, const char *address)
{
	struct address parsed;

	if (!*name || strlen(name) > NAME_MAX_LENGTH || !address_parse(address, &parsed))
		return;

	json_t *hosts = member(engine_of(container), "hosts", json_object);

	json_array_append_new(member(hosts, name, json_array), json_string(address));
}

void container_note_search(struct container *container, const char *domain)
{
	if (*domain && *domain != '.' && strlen(domain) <= NAME_MAX_LENGTH)
		json_array_append_new(member(engine_of(container), "search", json_array),
		                      json_string(domain));
}

void container_note_resolver(struct container *container, const char *address)
{
	struct address parsed;

	if (!json_object_get(container->engine, "resolver") && address_parse(address, &parsed))
		json_object_set_new(engine_of(container), "resolver", json_string(address));
}

/* Docker's "host-gateway" stands for the address of its default bridge. */
static void note_host_gateway(struct container *container, const char *name)
{
	struct ifaddrs *all;
	struct address address;

	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if (!strcmp(one->ifa_name, "docker0") && one->ifa_addr &&
		    one->ifa_addr->sa_family == AF_INET &&
		    address_from_socket(one->ifa_addr, &address, NULL))
			container_note_host(container, name, address_format(&address).text);
	freeifaddrs(all);
}

static void note_extra_host(struct container *container, const char *entry)
{
	size_t length = strcspn(entry, ":=");
	AUTO_FREE char *name = xstrndup(entry, length);
	const char *address = entry + length + (entry[length] != '\0');

	if (!strcmp(address, "host-gateway"))
		note_host_gateway(container, name);
	else
		container_note_host(container, name, address);
}

void container_note_settings(struct container *container, const json_t *settings,
                             const json_t *host_config)
{
	const char *name = json_text(settings, "Name");
	const char *image = json_text(json_object_get(settings, "Config"), "Image");
	const json_t *entry;
	size_t index;

	if (name && !container->name)
		container->name = xstrdup(name + (*name == '/'));
	if (image && !container->image)
		container->image = xstrdup(image);
	json_array_foreach(json_object_get(host_config, "ExtraHosts"), index, entry)
		note_extra_host(container, json_string_value(entry) ?: "");
	json_array_foreach(json_object_get(host_config, "DnsSearch"), index, entry)
		container_note_search(container, json_string_value(entry) ?: "");
}

int container_cgroup(const struct container *container, char **path, struct error *error)
{
	AUTO_FREE char *inner = NULL;
	int result = cgroup_of_process(container->pid, &inner, error);

	if (result)
		return result;

	const char *id = strstr(inner, container->id);

	if (!id)
		return fail(error, ESRCH,
		            "the container's process is in %s, which is not a cgroup of its own; "
		            "start it with cgroups enabled",
		            inner);
	*path = xstrndup(inner, strchrnul(id, '/') - inner);
	return 0;
}

char *container_display_name(const struct container *container)
{
	const char *id = container->id;

	if (container->name && *container->name)
		return xstrdup(container->name);
	return strspn(id, "0123456789abcdef") == FULL_ID ? xstrndup(id, SHORT_ID) : xstrdup(id);
}

json_t *container_labels(const struct container *container)
{
	return json_pack("{s:o, s:o*, s:o*}", CONTAINER_LABEL, text_json(container->id), "image",
	                 text_json(container->image), "policy", text_json(container->policy));
}

void container_release(struct container *container)
{
	free(container->id);
	free(container->name);
	free(container->image);
	free(container->policy);
	json_decref(container->engine);
	*container = (struct container){ 0 };
}
