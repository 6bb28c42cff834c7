/* Describes a container that has not started yet, from its bundle and its engine's files.
 *
 * The engine cannot be asked: it holds the container's lock while it waits for the runtime.
 */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "container/container.h"
#include "container/podman_db.h"
#include "dns/files.h"
#include "util/file.h"
#include "util/net.h"
#include "util/text.h"

#define MAX_FILE (4 << 20)

static json_t *load(const char *directory, const char *name, json_error_t *problem)
{
	AUTO_FREE char *path = xasprintf("%s/%s", directory, name);

	return json_load_file(path, JSON_DECODE_INT_AS_REAL, problem);
}

static const char *mount_source(const json_t *config, const char *destination)
{
	const char *source = "";
	const json_t *mount;
	size_t index;

	json_array_foreach(json_object_get(config, "mounts"), index, mount)
		if (json_says(mount, "destination", destination))
			source = json_text(mount, "source") ?: "";
	return source;
}

/* Docker keeps a resolv.conf that the container changed during an earlier start. It also rewrites
 * the hosts file in place, where a container that shares the network can change it. So this reads
 * Docker's settings instead, which are stored beside those files and are not mounted. */
static void read_docker(struct container *container, const json_t *config)
{
	AUTO_FREE char *ending = xasprintf("/containers/%s/hostname", container->id);
	const char *source = mount_source(config, "/etc/hostname");

	if (!text_ends_with(source, ending))
		return;

	AUTO_FREE char *directory = xstrndup(source, strrchr(source, '/') - source);
	AUTO_JSON json_t *settings = load(directory, "config.v2.json", NULL);
	AUTO_JSON json_t *host_config = load(directory, "hostconfig.json", NULL);

	container_note_settings(container, settings, host_config);
}

/* Podman makes these files anew for each start. A file that belongs to a volume, a pod or another
 * container cannot be trusted, and gives NULL. */
static char *read_podman_file(const struct container *container, const json_t *config,
                              const char *name)
{
	AUTO_FREE char *destination = xasprintf("/etc/%s", name);
	AUTO_FREE char *ending = xasprintf("-containers/%s/userdata/%s", container->id, name);
	const char *source = mount_source(config, destination);
	char *text = NULL;

	return text_ends_with(source, ending) && !file_read(source, MAX_FILE, &text, NULL) ? text
	                                                                                   : NULL;
}

static void note_hosts_file(struct container *container, char *text)
{
	struct table hosts = { 0 };
	const struct dns_host *host;

	dns_hosts_parse(&hosts, text);
	table_foreach(&hosts, host)
		for (size_t i = 0; i < host->count; i++)
			container_note_host(container, host->name,
			                    address_format(&host->addresses[i]).text);
	dns_hosts_clear(&hosts);
}

/* Podman's resolver listens on a bridge address of the host, and serves the domain dns.podman. */
static void note_resolv_conf(struct container *container, char *text)
{
	struct dns_config config = { 0 };
	AUTO_FREE struct address *own = NULL;
	bool served = false;
	size_t count = 0;

	dns_config_parse(&config, text, "");
	for (size_t i = 0; i < config.search_count; i++) {
		container_note_search(container, config.search[i]);
		served |= !strcmp(config.search[i], "dns.podman");
	}
	if (served && config.server_count && !address_list_own(&own, &count))
		for (size_t i = 0; i < count; i++)
			if (address_equal(&own[i], &config.servers[0].address))
				container_note_resolver(container, address_format(&own[i]).text);
	dns_config_clear(&config);
}

static void read_podman_name(struct container *container, const char *bundle)
{
	AUTO_JSON json_t *all = load(bundle, "../../containers.json", NULL);
	const json_t *entry;
	size_t index;

	json_array_foreach(all, index, entry) {
		if (!json_says(entry, "id", container->id))
			continue;

		AUTO_JSON json_t *details = json_loads(json_text(entry, "metadata") ?: "", 0, NULL);
		AUTO_JSON json_t *settings =
			json_pack("{s:O*, s:{s:O*}}", "Name",
		                  json_array_get(json_object_get(entry, "names"), 0), "Config",
		                  "Image", json_object_get(details, "image-name"));

		container_note_settings(container, settings, NULL);
	}
}

static int read_podman(struct container *container, const json_t *config, const char *bundle,
                       struct error *error)
{
	AUTO_FREE char *ending = xasprintf("-containers/%s/userdata", container->id);
	AUTO_FREE char *hosts = read_podman_file(container, config, "hosts");
	AUTO_FREE char *resolv_conf = read_podman_file(container, config, "resolv.conf");

	/* Podman 4.3 has filled these files by now. Podman 5 does so after `create`. */
	bool unfilled = (hosts && !*hosts) || (resolv_conf && !*resolv_conf);

	if (hosts)
		note_hosts_file(container, hosts);
	if (resolv_conf)
		note_resolv_conf(container, resolv_conf);
	if (!text_ends_with(bundle, ending))
		return 0;
	read_podman_name(container, bundle);
	return unfilled ? podman_db_read(container, bundle, error) : 0;
}

static const char *annotation(const json_t *holder)
{
	return json_text(json_object_get(holder, "annotations"), POLICY_ANNOTATION);
}

int container_from_state(const json_t *state, struct container *container, struct error *error)
{
	const char *id = json_text(state, "id"), *bundle = json_text(state, "bundle");
	double pid = json_number_value(json_object_get(state, "pid"));
	json_error_t problem;

	if (!id || !*id || !bundle || pid < 1 || pid > INT_MAX)
		return fail(error, EINVAL, "the container's state lacks its id, bundle or pid");

	AUTO_JSON json_t *config = load(bundle, "config.json", &problem);
	const char *policy = annotation(state) ?: annotation(config);

	if (!config)
		return fail(error, EINVAL, "cannot read the bundle %s: %s", bundle, problem.text);
	container->id = xstrdup(id);
	container->pid = (pid_t)pid;
	container->policy = policy ? xstrdup(policy) : NULL;
	read_docker(container, config);
	return read_podman(container, config, bundle, error);
}
