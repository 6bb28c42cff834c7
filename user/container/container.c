#include "container/container.h"

#include <errno.h>
#include <ifaddrs.h>
#include <string.h>
#include <unistd.h>

#include "util/cgroup.h"
#include "util/net.h"
#include "util/text.h"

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
	json_t *labels = json_object_get(json_object_get(settings, "Config"), "Labels");
	const json_t *entry;
	size_t index;

	if (json_is_object(labels) && !container->labels)
		container->labels = json_incref(labels);
	if (name && !container->name)
		container->name = xstrdup(name + (*name == '/'));
	if (image && !container->image)
		container->image = xstrdup(image);
	json_array_foreach(json_object_get(host_config, "ExtraHosts"), index, entry)
		note_extra_host(container, json_string_value(entry) ?: "");
	json_array_foreach(json_object_get(host_config, "DnsSearch"), index, entry)
		container_note_search(container, json_string_value(entry) ?: "");
}

static int load_docker_file(const char *folder, const char *name, json_t **json,
                            struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
	json_error_t problem;

	*json = json_load_file(path, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &problem);
	return *json ? 0 : fail(error, EIO, "cannot read Docker's %s: %s", path, problem.text);
}

int container_read_docker(struct container *container, const char *folder, struct error *error)
{
	AUTO_JSON json_t *settings = NULL, *host_config = NULL;
	int result = load_docker_file(folder, "config.v2.json", &settings, error)
	                     ?: load_docker_file(folder, "hostconfig.json", &host_config, error);

	if (result)
		return result;

	const char *image = json_text(settings, "Image");
	const char *manifest = json_text(json_object_get(settings, "ImageManifest"), "digest");

	container_note_settings(container, settings, host_config);
	container->folder = xstrdup(folder);
	container->stored_image = (struct image){ image && *image ? xstrdup(image) : NULL,
		                                  manifest ? xstrdup(manifest) : NULL };
	return 0;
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

void container_add_to_request(const struct container *container, json_t *request)
{
	AUTO_JSON json_t *labels =
		json_pack("{s:o, s:o*}", CONTAINER_LABEL, text_json(container->id), "image",
	                  text_json(container->image));
	const json_t *key;
	size_t i;

	json_array_foreach(json_object_get(request, COPY_LABELS), i, key)
		json_object_set_new(
			labels, json_string_value(key),
			text_json(json_text(container->labels, json_string_value(key))));
	json_object_update_missing(member(request, "labels", json_object), labels);
	if (container->folder && !geteuid())
		json_array_append_new(member(request, "keep", json_array),
		                      text_json(container->folder));
}

void container_release(struct container *container)
{
	free(container->id);
	free(container->name);
	free(container->image);
	free(container->annotation);
	free(container->bundle);
	free(container->folder);
	free(container->stored_image.id);
	free(container->stored_image.manifest);
	json_decref(container->labels);
	json_decref(container->engine);
	*container = (struct container){ 0 };
}
