#include "util/rights.h"

#include <errno.h>
#include <pthread.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/process.h"

struct thread_call {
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

	for (size_t i = 0; i < count; i++)
		groups[i] = json_integer_value(json_array_get(list, i));
	if (syscall(SYS_setgroups, count, groups))
		return -errno;
	setfsgid(gid);
	setfsuid(uid);
	/* Neither call reports a failure. With -1, they give the current id. */
	if ((gid_t)setfsgid(-1) != gid || (uid_t)setfsuid(-1) != uid)
		return -EPERM;
	return process_clear_capabilities() ? 0 : -errno;
}

static void *run_thread(void *context)
{
	struct thread_call *call = context;

	call->result = assume_rights(call->rights);
	if (!call->result)
		call->work(call->context);
	return NULL;
}

/* The thread ends with the rights that it took, so there is nothing to restore. */
int rights_call(const json_t *rights, void (*work)(void *context), void *context)
{
	struct thread_call call = { rights, work, context, 0 };
	pthread_t thread;

	if (!json_integer_value(json_object_get(rights, "uid"))) {
		work(context);
		return 0;
	}

	int failure = pthread_create(&thread, NULL, run_thread, &call);

	if (failure)
		return -failure;
	pthread_join(thread, NULL);
	return call.result;
}
