#include <errno.h>
#include <libgen.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "kernel/heartbeat.h"
#include "kernel/layout.h"
#include "kernel/migration.h"
#include "kernel/programs.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define SYSTEM_BPFFS "/sys/fs/bpf"
#define MAX_PROGRAMS 64 /* on one hook: the kernel's limit */
#define SLOTS_SIZE (MAX_SANDBOXES * sizeof(struct slot))
#define NOTES_SIZE (MAX_SANDBOXES * sizeof(struct notes))

static struct postern *skeleton;
static struct settings *settings;
static struct slot *slots;
static struct notes *notes;
static struct dirty_slots *dirty_slots;
static struct meter_accounts *meter_accounts;

static bool is_bpffs(const char *path)
{
	struct statfs info;

	return !statfs(path, &info) && info.f_type == BPF_FS_MAGIC;
}

static int prepare_pins(const char *pins, struct error *error)
{
	AUTO_FREE char *parent = xstrdup(pins);
	const char *point = strcmp(dirname(parent), SYSTEM_BPFFS) ? pins : SYSTEM_BPFFS;
	int result = directory_make(point, 0700);

	if (!result && !is_bpffs(point) &&
	    mount("bpf", point, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") < 0)
		return fail(error, errno,
		            "cannot mount bpffs on %s: %m; Postern needs CAP_SYS_ADMIN", point);
	result = result ?: directory_make(pins, 0700);
	return result ? fail(error, -result, "cannot make the directory %s: %m", pins) : 0;
}

static void unmap_settings(struct settings **mapped)
{
	if (*mapped)
		munmap(TAKE(*mapped), sizeof(struct settings));
}

/* Maps the `settings` of an earlier daemon. Leaves `pinned` unchanged if there are none. */
static int map_pinned_settings(const char *pins, struct settings **pinned, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/settings", pins);
	AUTO_CLOSE int fd = bpf_obj_get(path);

	if (fd == -ENOENT)
		return 0;

	struct settings *page =
		fd < 0 ? MAP_FAILED
		       : mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (page == MAP_FAILED)
		return fail(error, errno, "cannot read the map %s: %m; the daemon needs root",
		            path);
	*pinned = page;
	if (page->layout > LAYOUT_VERSION)
		return fail(
			error, EPROTO,
			"the maps in %s have layout %u, and this Postern knows layout %d. Their "
			"sandboxes stay guarded; start the version that made them, or a later one",
			pins, page->layout, LAYOUT_VERSION);
	return 0;
}

static int prepare_maps(const char *pins, struct settings **pinned, struct error *error)
{
	int result = prepare_pins(pins, error) ?: map_pinned_settings(pins, pinned, error);

	return result ?: migration_drop_drafts(pins, *pinned ? (*pinned)->layout : 0, error);
}

static int load(const char *pins, struct error *error)
{
	int result = programs_open(&skeleton, error);
	struct bpf_map *map;

	if (result)
		return result;
	bpf_object__for_each_map(map, skeleton->obj) {
		if (pins && !bpf_map__is_internal(map)) {
			AUTO_FREE char *path = xasprintf(
				"%s/%s", pins,
				layout_trace(map_changes, bpf_map__name(map), LAYOUT_VERSION).pin);

			bpf_map__set_pin_path(map, path);
		}
	}
	return programs_load(skeleton, error);
}

static void *mmap_array(const struct bpf_map *map, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static int init_shared_state(struct error *error)
{
	LIBBPF_OPTS(bpf_test_run_opts, run);

	settings = mmap_array(skeleton->maps.settings, sizeof(*settings));
	slots = mmap_array(skeleton->maps.slots, SLOTS_SIZE);
	notes = mmap_array(skeleton->maps.notes, NOTES_SIZE);
	dirty_slots = mmap_array(skeleton->maps.dirty_slots, sizeof(*dirty_slots));
	meter_accounts = mmap_array(skeleton->maps.meter_accounts, sizeof(*meter_accounts));
	if (!settings || !slots || !notes || !dirty_slots || !meter_accounts)
		return fail(error, errno, "cannot map the BPF arrays: %m");
	if (!settings->layout && getrandom(settings->name_key, sizeof(settings->name_key), 0) < 0)
		return fail(error, errno, "cannot choose a random key: %m");
	settings->layout = settings->layout ?: LAYOUT_VERSION;
	if (bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.postern_locate), &run))
		return fail(error, errno, "cannot run a BPF program: %m");
	return 0;
}

int kernel_open(const char *pins, struct error *error)
{
	AUTO(unmap_settings) struct settings *pinned = NULL;
	int result = pins ? prepare_maps(pins, &pinned, error) : 0;
	/* The earlier daemon's programs queue look-ups while the verifier checks the new ones. */
	AUTO(heartbeat_release)
	struct heartbeat *heartbeat = !result && pinned ? heartbeat_keep(pinned, clock_now) : NULL;

	result = result ?: load(pins, error) ?: init_shared_state(error);
	if (!result && pins)
		result = migration_run(pins, error);
	if (result)
		kernel_close();
	if (result && pins)
		rmdir(pins); /* only if it is empty */
	return result;
}

void kernel_close(void)
{
	unmap_settings(&settings);
	if (slots)
		munmap(TAKE(slots), SLOTS_SIZE);
	if (notes)
		munmap(TAKE(notes), NOTES_SIZE);
	if (dirty_slots)
		munmap(TAKE(dirty_slots), sizeof(struct dirty_slots));
	if (meter_accounts)
		munmap(TAKE(meter_accounts), sizeof(struct meter_accounts));
	postern__destroy(TAKE(skeleton));
}

void kernel_unpin(const char *pins)
{
	bpf_object__unpin_maps(skeleton->obj, NULL);
	if (rmdir(pins) < 0 && errno == EBUSY && !umount2(pins, MNT_DETACH))
		rmdir(pins);
}

struct postern *kernel_skeleton(void)
{
	return skeleton;
}

struct settings *kernel_settings(void)
{
	return settings;
}

struct slot *kernel_slot(__u32 index)
{
	return &slots[index];
}

int kernel_slots_fd(void)
{
	return bpf_map__fd(skeleton->maps.slots);
}

struct notes *kernel_notes(__u32 index)
{
	return &notes[index];
}

struct dirty_slots *kernel_dirty_slots(void)
{
	return dirty_slots;
}

struct meter_accounts *kernel_meter_accounts(void)
{
	return meter_accounts;
}

int kernel_evaluate(struct decision *decision)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = decision, .data_size_in = sizeof(*decision),
	            .data_out = decision, .data_size_out = sizeof(*decision));
	int result = bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.postern_decide), &run);

	return result ?: run.retval ? 0 : -EIO;
}

int kernel_find_attached(int target, enum bpf_attach_type type, __u32 flags)
{
	__u32 ids[MAX_PROGRAMS], count = MAX_PROGRAMS;

	if (bpf_prog_query(target, type, flags, NULL, ids, &count))
		return -errno;
	for (__u32 i = 0; i < count; i++) {
		AUTO_CLOSE int fd = bpf_prog_get_fd_by_id(ids[i]);
		struct bpf_prog_info info = { 0 };
		__u32 size = sizeof(info);
		int result = fd < 0 ? fd : bpf_obj_get_info_by_fd(fd, &info, &size);

		if (result && result != -ENOENT)
			return result;
		if (text_starts_with(info.name, "postern_"))
			return take_fd(&fd);
	}
	return -ENOENT;
}
