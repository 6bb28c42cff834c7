/* Describes a container that has not started yet, from its bundle and its engine's files.
 *
 * The engine cannot be asked: it holds the container's lock while it waits for the runtime.
 */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "container/container.h"
#include "container/podman_db.h"
#include "dns/files.h"
#include "util/file.h"
#include "util/net.h"
#include "util/text.h"

#define MAX_FILE (4 << 20)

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

/* Looks for ROOT/containers/ID, where ROOT is one of the folders that lead to `path`. Anybody could
 * have made such a folder in /tmp, so its owner counts. */
static char *find_docker_folder(const char *id, const char *path)
{
	for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		AUTO_FREE char *folder =
			xasprintf("%.*s/containers/%s", (int)(slash - path), path, id);
		AUTO_FREE char *settings = xasprintf("%s/config.v2.json", folder);
		struct stat info;

		if (*path == '/' && !lstat(settings, &info) && info.st_uid == geteuid())
			return TAKE(folder);
	}
	return NULL;
}

/* BuildKit's containers are in the namespace "moby" too, but have shorter ids. */
static bool is_dockers(const struct container *container)
{
	return strlen(container->id) == FULL_ID && strstr(container->bundle, ".task/moby");
}

/* Docker keeps a resolv.conf that the container changed during an earlier start. It also rewrites
 * the hosts file in place, where a container that shares the network can change it. So this reads
 * Docker's settings instead, which are stored beside those files and are not mounted.
 *
 * Those mounts may be another container's, or a volume's. The root folder is nearly always
 * Docker's. */
static int read_docker(struct container *container, const json_t *config, struct error *error)
{
	const char *const paths[] = { json_text(json_object_get(config, "root"), "path") ?: "",
		                      mount_source(config, "/etc/hostname"),
		                      mount_source(config, "/etc/hosts"),
		                      mount_source(config, "/etc/resolv.conf") };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		AUTO_FREE char *folder = find_docker_folder(container->id, paths[i]);

		if (folder)
			return container_read_docker(container, folder, error);
	}
	if (is_dockers(container))
		return fail(error, EIO,
		            "cannot read the container's labels, since its bundle does not lead to "
		            "Docker's data folder; do not mount over /etc/hostname");
	return 0;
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

/* As in the resolv.conf that Podman writes, --dns-search replaces the networks' search list. */
static void note_networks(struct container *container, json_t *networks, bool with_search)
{
	const json_t *network, *entry;
	const char *name;
	size_t index;

	json_object_foreach(networks, name, network) {
		json_array_foreach(json_object_get(network, "dns_server_ips"), index, entry)
			container_note_resolver(container, json_string_value(entry) ?: "");
		if (with_search)
			json_array_foreach(json_object_get(network, "dns_search_domains"), index,
			                   entry)
				container_note_search(container, json_string_value(entry) ?: "");
	}
}

/* With `unfilled`, the record also stands in for the hosts file and resolv.conf. */
static void note_podman_record(struct container *container, const json_t *config,
                               const json_t *state, bool unfilled)
{
	const char *folder = json_text(config, "staticDir"),
		   *image = json_text(config, "rootfsImageID");
	json_t *search = json_object_get(config, "dnsSearch");
	AUTO_JSON json_t *settings =
		json_pack("{s:O*, s:{s:O*, s:O*}}", "Name", json_object_get(config, "name"),
	                  "Config", "Image", json_object_get(config, "rootfsImageName"), "Labels",
	                  json_object_get(config, "labels"));
	AUTO_JSON json_t *host_config =
		json_pack("{s:O*, s:O*}", "ExtraHosts", json_object_get(config, "hostsAdd"),
	                  "DnsSearch", search);

	container_note_settings(container, settings, unfilled ? host_config : NULL);
	note_networks(container, json_object_get(state, "networkStatus"),
	              unfilled && !json_array_size(search));
	container->is_podman = true;
	container->folder = xstrdup(folder && *folder ? folder : container->bundle);
	container->stored_image.id = image && *image ? xstrdup(image) : NULL;
}

static int read_podman(struct container *container, const json_t *config, struct error *error)
{
	AUTO_FREE char *hosts = read_podman_file(container, config, "hosts");
	AUTO_FREE char *resolv_conf = read_podman_file(container, config, "resolv.conf");
	AUTO_JSON json_t *record = NULL, *state = NULL;

	/* Podman 4.3 has filled these files by now. Podman 5 does so after `create`. */
	bool unfilled = (hosts && !*hosts) || (resolv_conf && !*resolv_conf);

	if (hosts)
		note_hosts_file(container, hosts);
	if (resolv_conf)
		note_resolv_conf(container, resolv_conf);

	int result = podman_db_read(container->id, container->bundle, &record, &state, error);

	if (!result)
		note_podman_record(container, record, state, unfilled);
	/* CRI-O lays out its bundles in the same way, and has no such database. */
	if (result == -ENOENT &&
	    !json_says(json_object_get(config, "annotations"), "io.container.manager", "libpod"))
		return 0;
	return result == -ENOENT ? -EIO : result;
}

static void note_annotation(struct container *container, const json_t *holder)
{
	const char *name = json_text(json_object_get(holder, "annotations"), POLICY_KEY);

	if (name && !container->annotation)
		container->annotation = xstrdup(name);
}

int container_from_bundle(const char *id, const char *bundle, const json_t *config,
                          struct container *container, struct error *error)
{
	AUTO_FREE char *podman_ending = xasprintf("-containers/%s/userdata", id);

	container->id = xstrdup(id);
	container->bundle = xstrdup(bundle);
	note_annotation(container, config);
	return text_ends_with(bundle, podman_ending) ? read_podman(container, config, error)
	                                             : read_docker(container, config, error);
}

int container_from_state(const json_t *state, struct container *container, struct error *error)
{
	const char *id = json_text(state, "id"), *bundle = json_text(state, "bundle");
	double pid = json_number_value(json_object_get(state, "pid"));
	json_error_t problem;

	if (!id || !*id || !bundle || pid < 1 || pid > INT_MAX)
		return fail(error, EINVAL, "the container's state lacks its id, bundle or pid");

	AUTO_FREE char *path = xasprintf("%s/config.json", bundle);
	AUTO_JSON json_t *config = json_load_file(path, JSON_DECODE_INT_AS_REAL, &problem);

	if (!config)
		return fail(error, EINVAL, "cannot read the bundle %s: %s", bundle, problem.text);
	container->pid = (pid_t)pid;
	note_annotation(container, state);
	return container_from_bundle(id, bundle, config, container, error);
}
