#include "kubernetes/pod_targets.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "kernel/devices.h"
#include "kernel/netns.h"
#include "util/cgroup.h"
#include "util/file.h"
#include "util/text.h"

/* The kubelet's --cgroup-root may put `kubepods` further down, as kind does. */
static const char *const prefixes[] = { "", "*/", "*/*/" };

/* A user, or another pod, could make a cgroup of the same name below its own. */
static bool is_the_kubelets(const char *below_root)
{
	const char *last = strrchr(below_root, '/');
	AUTO_FREE char *parents = xstrndup(below_root, last ? last - below_root : 0);

	return !strstr(parents, "/pod") && !strstr(parents, "-pod") &&
	       !strstr(parents, "/user.slice") && !strstr(parents, "..");
}

static char *first_match(const char *root, const char *prefix, const char *pattern)
{
	AUTO_FREE char *whole = xasprintf("%s/%s%s", root, prefix, pattern);
	char *path = NULL;
	glob_t found = { 0 };

	if (!glob(whole, GLOB_BRACE | GLOB_ONLYDIR, NULL, &found))
		for (size_t i = 0; !path && i < found.gl_pathc; i++)
			if (is_the_kubelets(found.gl_pathv[i] + strlen(root)))
				path = xstrdup(found.gl_pathv[i]);
	globfree(&found);
	return path;
}

char *pod_find_cgroup(const char *root, const char *uid, const char *hint)
{
	if (!*uid || uid[strspn(uid, "0123456789abcdef-")])
		return NULL;

	AUTO_FREE char *plain = xasprintf("/pod%s", uid), *slice = xasprintf("-pod%s.slice", uid);

	for (char *dash = slice; (dash = strchr(dash + 1, '-'));)
		*dash = '_';
	if (hint && *hint == '/' && is_the_kubelets(hint) &&
	    (text_ends_with(hint, plain) || text_ends_with(hint, slice))) {
		AUTO_FREE char *path = xasprintf("%s%s", root, hint);

		if (!access(path, F_OK))
			return TAKE(path);
	}

	AUTO_FREE char *cgroupfs = xasprintf("kubepods{,/burstable,/besteffort}%s", plain);
	AUTO_FREE char *systemd =
		xasprintf("*kubepods.slice/{,*-burstable.slice/,*-besteffort.slice/}*%s", slice);
	char *path = NULL;

	for (size_t i = 0; !path && i < ARRAY_SIZE(prefixes); i++)
		path = first_match(root, prefixes[i], cgroupfs)
		               ?: first_match(root, prefixes[i], systemd);
	return path;
}

int pod_has_processes(const char *cgroup)
{
	AUTO_FREE char *path = xasprintf("%s/cgroup.events", cgroup), *text = NULL;
	int result = file_read(path, 4096, &text, NULL);

	if (result)
		return result == -ENOENT || result == -ENODEV ? 0 : result;
	return strstr(text, "populated 1") != NULL;
}

/* False if it was there. */
static bool add_number(json_t *list, json_int_t number)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (json_integer_value(json_array_get(list, i)) == number)
			return false;
	json_array_append_new(list, json_integer(number));
	return true;
}

static int add_links_of(int netns, json_t *links)
{
	AUTO_CLOSE int host = netns_open_of(getpid());
	AUTO_FREE struct device *devices = NULL;
	ino_t own = 0, other = 0;
	size_t count = 0;
	int nsid = NO_NSID;
	int result = host < 0 ? host : netns_inode(host, &own) ?: netns_inode(netns, &other);

	if (result || own == other)
		return result;

	/* Listing the devices is what gives the host's namespace an nsid there. */
	result = devices_list(netns, &devices, &count) ?: devices_nsid(netns, host, &nsid);
	for (size_t i = 0; !result && nsid != NO_NSID && i < count; i++)
		if (!strcmp(devices[i].kind, "veth") && devices[i].peer_nsid == nsid)
			add_number(links, devices[i].peer);
	return result;
}

int pod_links_of_netns(int netns, json_t *links, struct error *error)
{
	int result = add_links_of(netns, links);

	return result ? fail(error, -result, "cannot list the pod's devices: %m") : 0;
}

struct search {
	json_t *links, *namespaces;
};

static int visit_thread(pid_t thread, void *context)
{
	struct search *search = context;
	ino_t inode = 0;
	int result = netns_inode_of(thread, &inode);

	if (result || !inode || !add_number(search->namespaces, (json_int_t)inode))
		return result;

	AUTO_CLOSE int netns = netns_open_of(thread);

	if (netns != -ENOENT)
		return netns < 0 ? netns : add_links_of(netns, search->links);
	json_array_remove(search->namespaces, json_array_size(search->namespaces) - 1);
	return 0;
}

int pod_links_of_cgroup(const char *cgroup, json_t *links, struct error *error)
{
	AUTO_JSON json_t *namespaces = json_array();
	int result =
		cgroup_each_thread(cgroup, visit_thread, &(struct search){ links, namespaces });

	return result ? fail(error, -result, "cannot find the devices of %s: %m", cgroup) : 0;
}

/* 1 for a veth of the host's, 0 or a negative errno. */
static int find_veth(const char *name, int index, struct device *device, struct error *error)
{
	AUTO_CLOSE int host = netns_open_of(getpid());
	int result = host < 0 ? host : device_find(host, name, index, device);

	if (result && result != -ENODEV)
		return fail(error, -result, "cannot look up the pod's veth: %m");
	return !result && !strcmp(device->kind, "veth");
}

int pod_links_of_result(const json_t *interfaces, json_t *links, struct error *error)
{
	for (size_t i = 0; i < json_array_size(interfaces); i++) {
		const json_t *interface = json_array_get(interfaces, i);
		const char *name = json_text(interface, "name");
		struct device device = { 0 };
		int found = name && !*(json_text(interface, "sandbox") ?: "")
		                    ? find_veth(name, 0, &device, error)
		                    : 0;

		if (found < 0)
			return found;
		if (found)
			add_number(links, device.index);
	}
	return 0;
}

int pod_link_names(const json_t *links, json_t **names, struct error *error)
{
	*names = json_array();
	for (size_t i = 0; i < json_array_size(links); i++) {
		struct device device = { 0 };
		int index = (int)json_integer_value(json_array_get(links, i));
		int found = find_veth(NULL, index, &device, error);

		if (found < 0)
			return found;
		if (found)
			json_array_append_new(*names, text_json(device.name));
	}
	return 0;
}
