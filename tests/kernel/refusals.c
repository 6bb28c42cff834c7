/* What the loader says when the real kernel does not take the programs. */
#include "support/policies.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "kernel/programs.h"

static int open_programs(void **state)
{
	struct error error;

	return programs_open((struct postern **)state, &error);
}

static int close_programs(void **state)
{
	postern__destroy(*state);
	return 0;
}

/* The egress hook returns up to 3, and an ingress hook may return only 0 or 1. The verifier finds
 * that out at the end of a log that is far longer than an error. */
static void a_refusal_names_the_program_the_compiler_and_the_cause(void **state)
{
	struct postern *skeleton = *state;
	AUTO_FREE char *compiler =
		xasprintf("built by clang %d.", skeleton->rodata->clang_version[0]);
	struct utsname system;
	struct error error;

	assert_int_equal(uname(&system), 0);
	assert_in_range(skeleton->rodata->clang_version[0], 14, 99);
	assert_int_equal(bpf_program__set_expected_attach_type(skeleton->progs.postern_egress,
	                                                       BPF_CGROUP_INET_INGRESS),
	                 0);
	assert_int_equal(programs_load(skeleton, &error), -ENOEXEC);
	print_message("%s\n", error.text);
	assert_contains(error.text, "refused the BPF program postern_egress,");
	assert_contains(error.text, compiler);
	assert_contains(error.text, system.release);
	assert_contains(error.text, "exit | At program exit the register R0");
	assert_contains(error.text, "peak_states"); /* in the log's very last line */
	assert_null(strchr(error.text, '\n'));
}

static void assert_needs(struct postern *skeleton, int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct all[_LINUX_CAPABILITY_U32S_3], fewer[ARRAY_SIZE(all)];
	struct error error;

	assert_int_equal(syscall(SYS_capget, &header, all), 0);
	memcpy(fewer, all, sizeof(all));
	fewer[CAP_TO_INDEX(capability)].effective &= ~CAP_TO_MASK(capability);
	fewer[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
	assert_int_equal(syscall(SYS_capset, &header, fewer), 0);

	int result = programs_load(skeleton, &error);

	assert_int_equal(syscall(SYS_capset, &header, all), 0);
	assert_int_equal(result, -EPERM);
	assert_contains(error.text, "no right to load");
}

static void a_lack_of_cap_bpf_is_a_lack_of_rights(void **state)
{
	assert_needs(*state, CAP_BPF);
}

/* Here it is the verifier that refuses. */
static void a_lack_of_cap_perfmon_is_a_lack_of_rights(void **state)
{
	assert_needs(*state, CAP_PERFMON);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_programs, close_programs)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_refusal_names_the_program_the_compiler_and_the_cause),
		TEST(a_lack_of_cap_bpf_is_a_lack_of_rights),
		TEST(a_lack_of_cap_perfmon_is_a_lack_of_rights),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
