/* Installing the CNI plugin, and finding a pod's cgroup, in a scratch folder. */
#include "support/policies.h"

#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kubernetes/cni_install.h"
#include "kubernetes/pod_targets.h"
#include "util/file.h"
#include "util/text.h"

#define LIST "{\"cniVersion\":\"1.0.0\",  \"name\":\"lab\",\"plugins\":[{\"type\":\"ptp\"}]}"
#define LONE "{\"cniVersion\":\"0.3.1\",\"name\":\"lab\",\"type\":\"bridge\"}"
#define NEWER_LONE "{\"cniVersion\":\"0.4.0\",\"name\":\"lab\",\"type\":\"ptp\"}"
#define UID "28ce45bc-63f8-48a3"
#define SLICE_UID "28ce45bc_63f8_48a3"

static struct cni_setup setup;
static struct error error;

static void put(const char *path, const char *text)
{
	assert_int_equal(file_replace_as(path, text, strlen(text), 0640), 0);
}

static int enter_scratch(void **state)
{
	char *folder = *state = xstrdup("/tmp/postern-test-XXXXXX");

	assert_true(mkdtemp(folder) && !chdir(folder) && !mkdir("bin", 0755) &&
	            !mkdir("net", 0755));
	put("program", "plugin");
	setup = (struct cni_setup){ .program = "program", .bin_dir = "bin", .conf_dir = "net" };
	return 0;
}

static int remove_one(const char *path, const struct stat *info, int type, struct FTW *place)
{
	(void)info, (void)type, (void)place;
	return remove(path);
}

static int leave_scratch(void **state)
{
	AUTO_FREE char *folder = *state;

	return chdir("/") ?: nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void assert_holds(const char *path, const char *text)
{
	AUTO_FREE char *content = NULL;

	assert_int_equal(file_read(path, 4096, &content, NULL), 0);
	assert_string_equal(content, text);
}

static void assert_chain(const char *path, const char *first)
{
	AUTO_JSON json_t *list = json_load_file(path, 0, NULL);
	const json_t *plugins = json_object_get(list, "plugins");

	assert_int_equal(json_array_size(plugins), 2);
	assert_true(json_says(json_array_get(plugins, 0), "type", first));
	assert_true(json_says(json_array_get(plugins, 1), "type", "postern-cni"));
}

/* A second time, nothing is written. */
static void install(const char *changed)
{
	struct stat before, after;

	if (cni_install(&setup, &error))
		fail_because("%s", error.text);
	assert_int_equal(stat(changed, &before), 0);
	assert_int_equal(cni_install(&setup, &error), 0);
	assert_int_equal(stat(changed, &after), 0);
	assert_int_equal(before.st_ino, after.st_ino);
	assert_int_equal(access("bin/postern-cni", X_OK), 0);
}

static void remove_leaving(size_t files)
{
	glob_t found = { 0 };

	assert_true(cni_remove_entries(&setup, &error) > 0);
	assert_int_equal(cni_remove_entries(&setup, &error), 0);
	assert_int_equal(cni_remove_program(&setup, &error), 0);
	glob("{bin,net}/*", GLOB_BRACE, NULL, &found);
	assert_int_equal(found.gl_pathc, files);
	globfree(&found);
}

static void the_first_list_is_joined_and_restored(void **state)
{
	struct stat info;

	(void)state;
	put("net/05-broken.conflist", "{");
	put("net/05-kubeconfig", LIST);
	put("net/10-a.conflist", LIST);
	put("net/20-b.conflist", LIST);
	install("net/10-a.conflist");
	assert_chain("net/10-a.conflist", "ptp");
	assert_holds("net/20-b.conflist", LIST);
	assert_true(!stat("net/10-a.conflist", &info) && (info.st_mode & ALLPERMS) == 0640);

	AUTO_JSON json_t *exempt = json_pack("[s]", "kube-system");

	setup.exempt = exempt;
	install("net/10-a.conflist");
	assert_chain("net/10-a.conflist", "ptp");
	put("net/09-new.conflist", LIST);
	install("net/09-new.conflist");
	assert_chain("net/09-new.conflist", "ptp");
	remove_leaving(5);
	assert_holds("net/09-new.conflist", LIST);
	assert_holds("net/10-a.conflist", LIST);
}

static void a_later_edit_survives_removal(void **state)
{
	(void)state;
	put("net/10-a.conflist", LIST);
	install("net/10-a.conflist");

	AUTO_JSON json_t *list = json_load_file("net/10-a.conflist", 0, NULL);

	json_array_append_new(json_object_get(list, "plugins"), json_pack("{s:s}", "type", "mesh"));
	json_dump_file(list, "net/10-a.conflist", 0);
	install("net/10-a.conflist");
	remove_leaving(1);

	AUTO_JSON json_t *left = json_load_file("net/10-a.conflist", 0, NULL);

	json_array_remove(json_object_get(list, "plugins"), 1);
	assert_true(json_equal(left, list));
}

static void a_lone_plugin_becomes_a_list(void **state)
{
	static const char *const names[] = { "net/10-a.conf", "net/10-a.json" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		put(names[i], LONE);
		install("net/10-a.conflist");
		assert_chain("net/10-a.conflist", "bridge");
		assert_int_not_equal(access(names[i], F_OK), 0);
		put(names[i], NEWER_LONE);
		install("net/10-a.conflist");
		assert_chain("net/10-a.conflist", "ptp");
		remove_leaving(1);
		assert_holds(names[i], NEWER_LONE);
		unlink(names[i]);
	}
}

/* The main CNI may move from a lone plugin to a list of the same name. */
static void a_list_that_replaces_a_converted_one_stays(void **state)
{
	(void)state;
	put("net/10-a.conf", LONE);
	install("net/10-a.conflist");
	put("net/10-a.conflist", LIST);
	install("net/10-a.conflist");
	remove_leaving(1);
	assert_holds("net/10-a.conflist", LIST);
}

static void a_link_stays_a_link(void **state)
{
	struct stat info;

	(void)state;
	put("real", LIST);
	assert_int_equal(symlink("../real", "net/10-a.conflist"), 0);
	install("real");
	assert_chain("real", "ptp");
	remove_leaving(1);
	assert_true(!lstat("net/10-a.conflist", &info) && S_ISLNK(info.st_mode));
	assert_holds("real", LIST);
}

static void the_drop_in_leaves_the_list_alone(void **state)
{
	(void)state;
	put("net/10-a.conflist", LIST);
	install("net/10-a.conflist");
	setup.drop_in = true;
	install("net/lab/99-postern.conf");
	assert_holds("net/10-a.conflist", LIST);

	/* With both, the plugin would run twice. */
	setup.drop_in = false;
	install("net/10-a.conflist");
	assert_int_not_equal(access("net/lab", F_OK), 0);
	setup.drop_in = true;
	install("net/lab/99-postern.conf");
	remove_leaving(1);

	put("net/10-a.conflist",
	    "{\"cniVersion\":\"1.1.0\",\"name\":\"lab\","
	    "\"loadOnlyInlinedPlugins\":true,\"plugins\":[{\"type\":\"ptp\"}]}");
	install("net/10-a.conflist");
	assert_chain("net/10-a.conflist", "ptp");
}

static void what_cannot_work_is_not_written(void **state)
{
	static const char old[] = "{\"cniVersion\":\"0.2.0\",\"name\":\"lab\",\"type\":\"ptp\"}";

	(void)state;
	assert_int_equal(cni_install(&setup, &error), -EAGAIN);
	put("net/10-a.conf", old);
	assert_int_equal(cni_install(&setup, &error), -EPROTO);
	assert_holds("net/10-a.conf", old);
	put("net/05-b.conflist", LIST);
	setup.bin_dir = "missing";
	assert_int_equal(cni_install(&setup, &error), -ENOENT);
	assert_holds("net/05-b.conflist", LIST);
}

static void cgroups_are_found_under_both_drivers(void **state)
{
	static const struct {
		const char *path, *hint;
		bool found;
	} rows[] = {
		{ "kubepods/pod" UID, NULL, true },
		{ "kubepods/besteffort/pod" UID, "/kubepods", true },
		{ "kubelet/kubepods/burstable/pod" UID, NULL, true },
		{ "kubepods.slice/kubepods-pod" SLICE_UID ".slice", NULL, true },
		{ "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" SLICE_UID
		  ".slice",
		  NULL, true },
		{ "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod" SLICE_UID ".slice",
		  NULL, true },
		{ "a/b/c/kubepods/pod" UID, "/a/b/c/kubepods/pod" UID, true },
		{ "kubepods/pod" UID "0", NULL, false },
		{ "kubepods/pod1/kubepods/pod" UID, "/kubepods/pod1/kubepods/pod" UID, false },
		{ "user.slice/u/kubepods/pod" UID, NULL, false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *root = xasprintf("root%zu", i);
		AUTO_FREE char *path = xasprintf("%s/%s", root, rows[i].path);

		assert_int_equal(directory_make(path, 0755), 0);

		AUTO_FREE char *found = pod_find_cgroup(root, UID, rows[i].hint);

		assert_string_equal(found ?: "", rows[i].found ? path : "");
		assert_null(pod_find_cgroup(root, "*", NULL));
	}
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_SCRATCH(the_first_list_is_joined_and_restored),
		IN_SCRATCH(a_later_edit_survives_removal),
		IN_SCRATCH(a_lone_plugin_becomes_a_list),
		IN_SCRATCH(a_list_that_replaces_a_converted_one_stays),
		IN_SCRATCH(a_link_stays_a_link),
		IN_SCRATCH(the_drop_in_leaves_the_list_alone),
		IN_SCRATCH(what_cannot_work_is_not_written),
		IN_SCRATCH(cgroups_are_found_under_both_drivers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
