#include "sandbox/targets/older_sockets.h"

#include <string.h>

#include "sandbox/targets/targets.h"
#include "util/cgroup.h"

#define MAX_ANCESTORS 64

struct claim {
	const struct sandbox *sandbox;
	bool spare;
};

static int claim_file(const struct process_file *file, void *context)
{
	const struct claim *claim = context;
	const struct sandbox *sandbox = claim->sandbox;
	struct owner owner = { .slot = sandbox->index, .sandbox = sandbox->subject.id };

	return kernel_of(sandbox)->sockets_claim(file, &owner, claim->spare);
}

void older_sockets_claim(const struct sandbox *sandbox)
{
	int result =
		sandbox->cgroup_count > 1 || sandbox->job
			? sandbox_each_file(sandbox, claim_file, &(struct claim){ sandbox, false })
			: 0;

	if (result)
		complain("cannot mark the sockets of %s: %s. Its cgroups may need rules to reach "
		         "each "
		         "other's listeners",
		         sandbox->subject.name, strerror(-result));
}

static int spare_if_inside(const struct sandbox *sandbox, pid_t pid)
{
	AUTO_FREE char *cgroup = NULL;

	if (cgroup_of_process(pid, &cgroup, &(struct error){ "" }) ||
	    !targets_enclose(sandbox, cgroup))
		return 0;
	return process_each_file(pid, claim_file, &(struct claim){ sandbox, true });
}

void older_sockets_spare_runner(const struct sandbox *sandbox, pid_t caller)
{
	struct credentials process = { .parent = caller };
	int result = 0;

	for (int depth = 0; process.parent && depth < MAX_ANCESTORS; depth++) {
		result = spare_if_inside(sandbox, process.parent) ?: result;
		if (process_credentials(process.parent, &process))
			break;
	}
	if (result)
		complain("cannot spare the connections of the runner of %s: %s. Those that no rule "
		         "allows are cut",
		         sandbox->subject.name, strerror(-result));
}
