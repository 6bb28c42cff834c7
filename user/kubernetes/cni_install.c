#include "kubernetes/cni_install.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cni/protocol.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"

#define MAX_PROGRAM (64 << 20)
#define MAX_CONFIG (1 << 20)

/* Beside each file that was changed lies its content from before, under a name that no runtime
 * reads. It outlives a reboot, as the change does. */
#define ORIGINAL ".before-postern"
#define DROP_IN "99-postern.conf"

/* The keeper looks this often too, for what inotify misses, such as a new target of a link. */
static const struct timeval recheck = { .tv_sec = 5 };

/* After a write it waits this long, in case the main CNI undoes each one at once. */
static const struct timeval rest = { .tv_usec = 50000 };

static unsigned writes;

/* Files. */

static bool holds(const char *path, const char *content, size_t size)
{
	AUTO_FREE char *present = NULL;
	size_t present_size;

	return !file_read(path, size, &present, &present_size) && present_size == size &&
	       !memcmp(present, content, size);
}

/* The content is on the disk before it has its name: after a power cut, an empty plugin or list
 * would keep every pod from starting. */
static int put_file(const char *path, const char *content, size_t size, mode_t mode,
                    struct error *error)
{
	if (holds(path, content, size))
		return 0;

	AUTO_FREE char *temporary = xasprintf("%s.postern-new", path);
	AUTO_CLOSE int fd =
		open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	int result = fd < 0 ? -errno : file_write_fd(fd, content, size);

	if (!result && (fchmod(fd, mode) || fsync(fd)))
		result = -errno;
	release_fd(&fd); /* a file that is open for writing cannot be run */
	if (!result && rename(temporary, path))
		result = -errno;
	if (result) {
		unlink(temporary);
		return fail(error, -result, "cannot write %s: %m", path);
	}
	writes++;
	return 0;
}

static int put_json(const char *path, const json_t *json, mode_t mode, struct error *error)
{
	AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2));
	AUTO_FREE char *lines = xasprintf("%s\n", text);

	return put_file(path, lines, strlen(lines), mode, error);
}

static int remove_file(const char *path, struct error *error)
{
	if (unlink(path))
		return errno == ENOENT || errno == ENOTDIR
		               ? 0
		               : fail(error, errno, "cannot remove %s: %m", path);
	writes++;
	return 0;
}

/* Configurations. */

struct config {
	char *path; /* with symbolic links followed */
	char *text;
	json_t *json; /* NULL unless it is an object */
	mode_t mode;
};

static void config_release(struct config *config)
{
	free(config->path);
	free(config->text);
	json_decref(config->json);
}

static int config_read(const char *path, struct config *config, struct error *error)
{
	struct stat info;

	config->path = realpath(path, NULL);
	if (!config->path || stat(config->path, &info))
		return fail(error, errno, "cannot read %s: %m", path);
	config->mode = info.st_mode & ALLPERMS;

	int result = file_read(config->path, MAX_CONFIG, &config->text, NULL);

	if (result)
		return fail(error, -result, "cannot read %s: %m", path);
	config->json = json_loads(config->text, 0, NULL);
	if (!json_is_object(config->json))
		json_decref(TAKE(config->json));
	return 0;
}

static bool is_list(const char *name)
{
	return text_ends_with(name, ".conflist");
}

static bool is_config(const char *name)
{
	return is_list(name) || text_ends_with(name, ".conf") || text_ends_with(name, ".json");
}

static int by_bytes(const struct dirent **one, const struct dirent **other)
{
	return strcmp((*one)->d_name, (*other)->d_name);
}

/* The paths in a folder, in the order in which runtimes sort them. */
static int list_folder(const char *folder, json_t **files, struct error *error)
{
	struct dirent **entries = NULL;
	int count = scandir(folder, &entries, NULL, by_bytes);

	*files = json_array();
	if (count < 0)
		return errno == ENOENT ? 0 : fail(error, errno, "cannot list %s: %m", folder);
	for (int i = 0; i < count; i++) {
		if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
			json_array_append_new(*files,
			                      json_sprintf("%s/%s", folder, entries[i]->d_name));
		free(entries[i]);
	}
	free(entries);
	return 0;
}

/* A copy of a list without Postern's entry. */
static json_t *without_entry(const json_t *list)
{
	json_t *copy = json_deep_copy(list), *plugins = json_object_get(copy, "plugins");

	for (size_t i = json_array_size(plugins); i--;)
		if (json_says(json_array_get(plugins, i), "type", CNI_PLUGIN))
			json_array_remove(plugins, i);
	return copy;
}

static json_t *entry_of(const struct cni_setup *setup)
{
	return json_pack("{s:s, s:o, s:O*, s:{s:b, s:b}}", "type", CNI_PLUGIN, "socket",
	                 json_sprintf("%s/" CNI_SOCKET, paths()->state), "exempt", setup->exempt,
	                 "capabilities", "dns", true, "cgroupPath", true);
}

static bool has_entry(const json_t *list, const json_t *entry)
{
	const json_t *plugin;
	size_t i;

	json_array_foreach(json_object_get(list, "plugins"), i, plugin)
		if (json_equal(plugin, entry))
			return true;
	return false;
}

/* An entry in a list of another version would fail every pod. */
static int check_version(const struct config *config, struct error *error)
{
	static const char *const known[] = { CNI_VERSIONS };

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (json_says(config->json, "cniVersion", known[i]))
			return 0;
	return fail(error, EPROTO,
	            "%s has the cniVersion %s, and Postern can be chained in %s to %s; change the "
	            "main CNI's configuration",
	            config->path, json_text(config->json, "cniVersion") ?: "of none", known[0],
	            known[ARRAY_SIZE(known) - 1]);
}

/* Takes the entry out of a list. If the rest is as it was, the file gets its very bytes back. */
static int restore_list(const char *path, struct error *error)
{
	AUTO(config_release) struct config config = { 0 }, original = { 0 };
	AUTO_FREE char *saved = xasprintf("%s" ORIGINAL, path);

	if (config_read(path, &config, error) || !config.json)
		return config.text && strstr(config.text, CNI_PLUGIN)
		               ? fail(error, EINVAL, "%s is no JSON, but names " CNI_PLUGIN, path)
		               : 0;

	AUTO_JSON json_t *plain = without_entry(config.json);

	if (json_equal(plain, config.json))
		return 0;
	if (!config_read(saved, &original, error) && original.text &&
	    json_equal(original.json, plain))
		return put_file(config.path, original.text, strlen(original.text), config.mode,
		                error);
	return put_json(config.path, plain, config.mode, error);
}

static int add_to_list(const char *path, const struct config *config, const json_t *entry,
                       struct error *error)
{
	if (has_entry(config->json, entry))
		return 0;

	AUTO_FREE char *saved = xasprintf("%s" ORIGINAL, path);
	AUTO_JSON json_t *list = without_entry(config->json);
	int result = json_equal(list, config->json)
	                     ? put_file(saved, config->text, strlen(config->text), 0600, error)
	                     : 0;

	if (!json_is_array(json_object_get(list, "plugins")))
		json_object_set_new(list, "plugins", json_array());
	json_array_append(json_object_get(list, "plugins"), (json_t *)entry);

	/* If the main CNI has written meanwhile, the next round starts from that. */
	if (result || !holds(config->path, config->text, strlen(config->text)))
		return result;
	return put_json(config->path, list, config->mode, error);
}

/* The runtime watches only its own folder, and ignores a mere change of times there. */
static int make_runtime_reload(const struct cni_setup *setup, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/postern-reload", setup->conf_dir);

	return put_file(path, "\n", 1, 0600, error) ?: remove_file(path, error);
}

static int remove_drop_in(const char *folder, struct error *error)
{
	AUTO_FREE char *file = xasprintf("%s/" DROP_IN, folder);

	if (access(file, F_OK))
		return 0;

	int result = remove_file(file, error);

	rmdir(folder); /* only if it is empty */
	return result;
}

static int add_drop_in(const struct cni_setup *setup, const char *path, const struct config *config,
                       const json_t *entry, struct error *error)
{
	AUTO_FREE char *folder =
		xasprintf("%s/%s", setup->conf_dir, json_text(config->json, "name"));
	AUTO_FREE char *file = xasprintf("%s/" DROP_IN, folder);
	unsigned before = writes;
	int result = directory_make(folder, 0755);

	if (result)
		return fail(error, -result, "cannot make %s: %m", folder);
	result = put_json(file, entry, 0644, error) ?: restore_list(path, error);
	return result || writes == before ? result : make_runtime_reload(setup, error);
}

/* libcni 1.3 brought the drop-in folder and `loadOnlyInlinedPlugins`. A list with no plugins of its
 * own works with no other. */
static bool takes_drop_in(const struct cni_setup *setup, const json_t *list)
{
	const json_t *only = json_object_get(list, "loadOnlyInlinedPlugins");
	const char *name = json_text(list, "name");

	return (setup->drop_in || !json_object_get(list, "plugins")) &&
	       (!only || json_is_false(only)) && name && *name != '.' && !strchr(name, '/');
}

static char *list_name_for(const char *path)
{
	return xasprintf("%.*s.conflist", (int)(strrchr(path, '.') - path), path);
}

/* The path of the lone plugin's file that this list was made from, or NULL. A list that somebody
 * has replaced or added to since counts as theirs. */
static char *converted_from(const char *path)
{
	static const char *const endings[] = { "conf", "json" };
	AUTO_JSON json_t *list = is_list(path) ? json_load_file(path, 0, NULL) : NULL;
	AUTO_JSON json_t *plain = without_entry(list);
	const json_t *plugins = json_object_get(plain, "plugins");

	for (size_t i = 0; json_array_size(plugins) == 1 && i < ARRAY_SIZE(endings); i++) {
		AUTO_FREE char *lone =
			xasprintf("%.*s.%s", (int)(strrchr(path, '.') - path), path, endings[i]);
		AUTO_FREE char *saved = xasprintf("%s" ORIGINAL, lone);
		AUTO_JSON json_t *original = json_load_file(saved, 0, NULL);

		if (json_equal(original, json_array_get(plugins, 0)))
			return TAKE(lone);
	}
	return NULL;
}

/* A lone plugin cannot be chained. It becomes a list of the same name, and its file is set aside,
 * since NAME.conf sorts before NAME.conflist. */
static int convert(const char *path, const struct config *config, const json_t *entry,
                   struct error *error)
{
	AUTO_FREE char *target = list_name_for(path), *saved = xasprintf("%s" ORIGINAL, path);
	AUTO_JSON json_t *list = json_pack(
		"{s:O, s:O*, s:[O, O]}", "cniVersion", json_object_get(config->json, "cniVersion"),
		"name", json_object_get(config->json, "name"), "plugins", config->json, entry);
	AUTO_JSON json_t *present = json_load_file(target, 0, NULL);
	AUTO_FREE char *earlier = converted_from(target);

	if (present && !earlier && !json_equal(present, list))
		return fail(error, EEXIST, "%s hides %s; remove the one that is not meant", path,
		            target);

	int result = put_json(target, list, config->mode, error);

	if (!result && rename(path, saved))
		return fail(error, errno, "cannot set %s aside: %m", path);
	return result;
}

static int join_list(const struct cni_setup *setup, const char *path, const struct config *config,
                     const json_t *entry, bool converted, struct error *error)
{
	if (!converted && takes_drop_in(setup, config->json))
		return add_drop_in(setup, path, config, entry, error);

	AUTO_FREE char *folder =
		xasprintf("%s/%s", setup->conf_dir, json_text(config->json, "name") ?: "");

	return add_to_list(path, config, entry, error) ?: remove_drop_in(folder, error);
}

static int install_program(const struct cni_setup *setup, struct error *error)
{
	AUTO_FREE char *content = NULL, *target = xasprintf("%s/" CNI_PLUGIN, setup->bin_dir);
	size_t size;
	int result = file_read(setup->program, MAX_PROGRAM, &content, &size);

	if (result)
		return fail(error, -result, "cannot read the plugin %s: %m", setup->program);
	return put_file(target, content, size, 0755, error);
}

/* Runtimes use the first file by name. CRI-O skips one that is broken. */
static int install_entry(const struct cni_setup *setup, struct error *error)
{
	AUTO_JSON json_t *files = NULL, *entry = entry_of(setup);
	int result = list_folder(setup->conf_dir, &files, error);

	for (size_t i = 0; !result && i < json_array_size(files); i++) {
		const char *path = json_string_value(json_array_get(files, i));
		AUTO(config_release) struct config config = { 0 };

		if (!is_config(path))
			continue;
		result = config_read(path, &config, error);
		if (result == -EISDIR || (!result && !config.json) ||
		    (!result && !is_list(path) && !json_text(config.json, "type"))) {
			result = 0;
			continue;
		}
		result = result ?: check_version(&config, error);
		if (result)
			return result;
		if (!is_list(path))
			return convert(path, &config, entry, error);

		AUTO_FREE char *lone = converted_from(path);

		/* NAME.json sorts after NAME.conflist, so a new one is not met first. */
		if (lone && !access(lone, F_OK) && strcmp(lone, path) > 0)
			continue;
		return join_list(setup, path, &config, entry, lone, error);
	}
	return result
	               ?: fail(error, EAGAIN,
	                       "%s has no network configuration yet; Postern joins it once the "
	                       "main "
	                       "CNI has written one. If the runtime reads another folder, set that",
	                       setup->conf_dir);
}

int cni_install(const struct cni_setup *setup, struct error *error)
{
	return install_program(setup, error) ?: install_entry(setup, error);
}

static int restore(const char *path, struct error *error)
{
	AUTO_FREE char *lone = converted_from(path);

	if (lone) {
		AUTO_FREE char *saved = xasprintf("%s" ORIGINAL, lone);

		/* A file that the main CNI has written since is newer than the saved one. */
		if (access(lone, F_OK) && rename(saved, lone))
			return fail(error, errno, "cannot restore %s: %m", lone);
		return remove_file(path, error);
	}
	return is_list(path) ? restore_list(path, error) : remove_drop_in(path, error);
}

int cni_remove_entries(const struct cni_setup *setup, struct error *error)
{
	AUTO_JSON json_t *files = NULL;
	unsigned before = writes;
	int result = list_folder(setup->conf_dir, &files, error);

	for (size_t i = 0; !result && i < json_array_size(files); i++)
		result = restore(json_string_value(json_array_get(files, i)), error);
	for (size_t i = 0; !result && i < json_array_size(files); i++) {
		const char *path = json_string_value(json_array_get(files, i));

		if (text_ends_with(path, ORIGINAL) || text_ends_with(path, ".postern-new"))
			result = remove_file(path, error);
	}
	if (!result && writes != before)
		result = make_runtime_reload(setup, error);
	return result ?: (int)(writes - before);
}

int cni_remove_program(const struct cni_setup *setup, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/" CNI_PLUGIN, setup->bin_dir);

	return remove_file(path, error);
}

/* The keeper. */

struct cni_keeper {
	const struct cni_setup *setup;
	struct event *changed, *timer;
	int inotify, result;
	struct error last; /* so that a lasting failure is told once */
	bool installed;
};

static void keep(evutil_socket_t fd, short what, void *context)
{
	static const uint32_t changes = IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_CREATE;
	struct cni_keeper *keeper = context;
	struct error error = { "" };
	unsigned before = writes;
	char events[4096];

	(void)fd, (void)what;
	while (read(keeper->inotify, events, sizeof(events)) > 0)
		;
	inotify_add_watch(keeper->inotify, keeper->setup->conf_dir, changes);
	inotify_add_watch(keeper->inotify, keeper->setup->bin_dir, IN_DELETE | IN_MOVED_FROM);
	keeper->result = cni_install(keeper->setup, &error);
	if (keeper->result && strcmp(error.text, keeper->last.text) != 0)
		complain("%s", error.text);
	if (!keeper->result && writes != before)
		complain(keeper->installed ? "the CNI plugin was displaced, and is installed again"
		                           : "the CNI plugin is installed");
	keeper->installed |= !keeper->result;
	keeper->last = keeper->result ? error : (struct error){ "" };

	/* A failed write makes events too. */
	bool pause = writes != before ||
	             (keeper->result && keeper->result != -EAGAIN && (what & EV_READ));

	if (keeper->result && keeper->result != -EAGAIN)
		while (read(keeper->inotify, events, sizeof(events)) > 0)
			;
	event_del(keeper->changed);
	if (!pause && keeper->inotify >= 0)
		event_add(keeper->changed, NULL);
	evtimer_add(keeper->timer, pause ? &rest : &recheck);
}

struct cni_keeper *cni_keeper_start(struct event_base *loop, const struct cni_setup *setup)
{
	struct cni_keeper *keeper = xalloc(sizeof(*keeper));

	keeper->setup = setup;
	keeper->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (keeper->inotify < 0)
		complain("warning: cannot watch %s: %m; it is checked every %ld seconds",
		         setup->conf_dir, recheck.tv_sec);
	keeper->changed = event_new(loop, keeper->inotify, EV_READ, keep, keeper);
	keeper->timer = evtimer_new(loop, keep, keeper);
	keep(-1, 0, keeper);
	return keeper;
}

void cni_keeper_stop(struct cni_keeper *keeper)
{
	if (!keeper)
		return;
	event_free(keeper->changed);
	event_free(keeper->timer);
	release_fd(&keeper->inotify);
	free(keeper);
}

bool cni_keeper_is_content(const struct cni_keeper *keeper)
{
	return keeper && (!keeper->result || keeper->result == -EAGAIN);
}
