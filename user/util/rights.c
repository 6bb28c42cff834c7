#include "util/rights.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

struct errand {
	const json_t *rights;
	void (*work)(void *context);
	void *context;
	int result;
};

/* Changes this thread only, and for good. glibc's setgroups() would change every thread. */
static int assume_rights(const json_t *rights)
{
	const json_t *list = json_object_get(rights, "groups");
	size_t count = json_array_size(list);
	AUTO_FREE gid_t *groups = xalloc((count + 1) * sizeof(gid_t));
	uid_t uid = json_integer_value(json_object_get(rights, "uid"));
	gid_t gid = json_integer_value(json_object_get(rights, "gid"));
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	for (size_t i = 0; i < count; i++)
		groups[i] = json_integer_value(json_array_get(list, i));
	if (syscall(SYS_setgroups, count, groups))
		return -errno;
	setfsgid(gid);
	setfsuid(uid);
	/* Neither call reports a failure. With -1, they give the current id. */
	if ((gid_t)setfsgid(-1) != gid || (uid_t)setfsuid(-1) != uid)
		return -EPERM;
	return syscall(SYS_capset, &header, none) ? -errno : 0;
}

static void *run_thread(void *context)
{
	struct errand *errand = context;

	errand->result = assume_rights(errand->rights);
	if (!errand->result)
		errand->work(errand->context);
	return NULL;
}

/* The thread ends with the rights that it took, so there is nothing to restore. */
int rights_call(const json_t *rights, void (*work)(void *context), void *context)
{
	struct errand errand = { rights, work, context, 0 };
	pthread_t thread;

	if (!json_integer_value(json_object_get(rights, "uid"))) {
		work(context);
		return 0;
	}

	int failure = pthread_create(&thread, NULL, run_thread, &errand);

	if (failure)
		return -failure;
	pthread_join(thread, NULL);
	return errand.result;
}
