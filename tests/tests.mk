# Each tests/unit/NAME.c and tests/kernel/NAME.c is a cmocka program. They link what they use from
# one archive of the sanitized sources and of tests/support/.

TEST_SUPPORT := $(wildcard tests/support/*.c)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
KERNEL_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/kernel/*.c))

$(BUILD)/asan/postern.a: $(patsubst %.c,$(BUILD)/asan/%.o,$(COMMON_SOURCES) $(TEST_SUPPORT) \
	$(filter-out %/main.c,$(KUBERNETES_SOURCES)))
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/tests/%: $(BUILD)/asan/tests/%.o $(BUILD)/asan/postern.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $^ $(LIBS) -lcmocka -o $@

$(BUILD)/asan/postern-follow: $(BUILD)/asan/tests/lab/kubernetes/follow.o $(BUILD)/asan/postern.a
	$(CC) $(SANITIZERS) $^ $(LIBS) -o $@

UNIT_RUNS := $(UNIT_TESTS:$(BUILD)/tests/unit/%=test-unit-%)
.PHONY: test-unit $(UNIT_RUNS)
test-unit: $(UNIT_RUNS)
$(UNIT_RUNS): test-unit-%: $(BUILD)/tests/unit/%
	@$<

# Each tests/fuzz/NAME.c is a libFuzzer target, which starts from tests/fuzz/seeds/NAME/.
FUZZ_NAMES := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZERS := $(FUZZ_NAMES:%=$(BUILD)/fuzz/%)
FUZZED := $(wildcard user/policy/*.c user/util/*.c) tests/support/conversation.c user/kubernetes/splitter.c \
	$(addprefix user/dns/,answer.c name.c query.c reply.c) \
	$(addprefix user/gateway/,credentials.c judge.c preamble.c spop.c)
FUZZ_RUNS := 30000
FUZZ_SECONDS ?= 300

# Stack depth and the paths through a hash table depend on addresses, which differ in each run.
COVERAGE := -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
$(BUILD)/fuzz/user/util/table.o: COVERAGE :=

$(BUILD)/fuzz/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(HOST_FLAGS) -Itests $(SANITIZERS) $(COVERAGE) -MMD -MP -c $< -o $@

$(BUILD)/fuzz/postern.a: $(FUZZED:%.c=$(BUILD)/fuzz/%.o)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/fuzz/policy: FUZZ_LDFLAGS := -Wl,--wrap=document_use,--wrap=getrandom
$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/fuzz/tests/fuzz/%.o $(BUILD)/fuzz/postern.a
	$(CLANG) $(SANITIZERS) -fsanitize=fuzzer $(FUZZ_LDFLAGS) $^ $(LIBS) -o $@

# $(call fuzz,CORPUS,OPTIONS) runs the target $<, and shows its log only if it fails.
fuzz = mkdir -p $1 && \
	if $< $2 -max_len=4096 -timeout=60 -artifact_prefix=$<- $1 tests/fuzz/seeds/$* 2>$1.log; \
	then echo "fuzz $*: $$(grep ^Done $1.log)"; else tail -n 80 $1.log; false; fi

.PHONY: fuzz test-fuzz $(FUZZ_NAMES:%=fuzz-%) $(FUZZ_NAMES:%=test-fuzz-%)
fuzz: $(FUZZ_NAMES:%=fuzz-%)
test-fuzz: $(FUZZ_NAMES:%=test-fuzz-%)

$(FUZZ_NAMES:%=fuzz-%): fuzz-%: $(BUILD)/fuzz/%
	@$(call fuzz,$<.corpus,-max_total_time=$(FUZZ_SECONDS))

# The same inputs each time: compared values would bring in addresses, and reloading the clock.
$(FUZZ_NAMES:%=test-fuzz-%): test-fuzz-%: $(BUILD)/fuzz/%
	@rm -rf $<.quick
	@$(call fuzz,$<.quick,-seed=1 -runs=$(FUZZ_RUNS) -use_cmp=0 -reload=0)

LAB := tools/lab/enter
PYTHON := /usr/bin/python3
JOBS ?= $(shell nproc)
LAB_PROGRAMS := $(addprefix $(BUILD)/asan/,postern postern-kubernetes postern-follow postern-cni) \
	$(BUILD)/postern-cni $(BUILD)/asan/postern-export

# A second make, so that it finds the tools that were installed a moment ago.
SUBMAKE_FLAGS = --no-print-directory --output-sync=line $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

include tests/matrix.mk
include tests/upgrade.mk
include tests/cluster.mk

.PHONY: setup demo demo-ui test test-full test-extra test-kernel test-lab test-vms
.PHONY: test-debian13 test-debian13-demo test-debian13-ci
.PHONY: format lint lint-format lint-scripts lint-modules

setup:
	@tools/setup test

demo:
	@tools/setup demo
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@POSTERN=$(BUILD)/postern $(LAB) $(PYTHON) -m lab.demo

DEMO_MINUTES ?= 30
DEMO_PORT ?= 0
demo-ui:
	@tools/setup demo
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@POSTERN=$(BUILD)/postern PYTHONPATH=tools $(PYTHON) -B -m lab.demo_ui \
		--minutes=$(DEMO_MINUTES) --port=$(DEMO_PORT)

test: setup
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all lint $(UNIT_TESTS) $(KERNEL_TESTS) $(LAB_PROGRAMS) $(FUZZERS)
	@$(MAKE) $(SUBMAKE_FLAGS) --output-sync=target test-unit test-fuzz test-kernel
	@$(MAKE) --no-print-directory test-lab
	@echo "make test passed. It leaves to make test-full, on Debian 12 for x86-64: $(EXTRA_TESTS)"

# What needs Debian 12 on x86-64, or more than the host's own packages.
BUSY_TESTS := test-imports test-monitoring test-workflows test-console test-vms test-kernels \
	test-matrix-ci
WAITING_TESTS := test-upgrade test-cluster
EXTRA_TESTS := $(BUSY_TESTS) $(WAITING_TESTS) test-debian13-demo test-debian13-ci

test-full:
	@$(MAKE) --no-print-directory test
	@$(MAKE) --no-print-directory test-extra

timed = set -e; for target in $1; do start=$$(date +%s); $(MAKE) --no-print-directory $$target; \
	echo "make $$target passed in $$(($$(date +%s) - start)) s."; done

# Debian 13 is set up and built while the tests that mostly wait leave the CPUs free.
DEBIAN13_PACKAGES := debootstrap debian-archive-keyring iproute2
DEBIAN13_LOG := $(BUILD)/debian13-demo.log
test-extra:
	@. /etc/os-release && [ "$$ID $$VERSION_ID $$(uname -m)" = "debian 12 x86_64" ] || \
		{ echo "These need Debian 12 on x86-64: $(EXTRA_TESTS)" >&2; exit 1; }
	@tools/setup full
	@tools/setup packages $(DEBIAN13_PACKAGES)
	+@$(call timed,$(BUSY_TESTS))
	@nice $(MAKE) --no-print-directory test-debian13-demo >$(DEBIAN13_LOG) 2>&1 & trap wait EXIT; \
		$(call timed,$(WAITING_TESTS)); wait $$! || { cat $(DEBIAN13_LOG); exit 1; }
	@echo "make test-debian13-demo passed."
	+@$(call timed,test-debian13-ci)

# Only set-up has a network there, and the demo runs before the tests' packages are installed.
DEBIAN13 := trixie $(BUILD)/debian13
test-debian13-demo:
	@tools/setup packages $(DEBIAN13_PACKAGES)
	@tools/userland --online $(DEBIAN13) tools/setup demo
	@tools/userland $(DEBIAN13) make demo
	@tools/userland --online $(DEBIAN13) tools/setup test
	@tools/userland $(DEBIAN13) make userland-programs

test-debian13: test-debian13-demo
	@tools/userland $(DEBIAN13) make test

test-debian13-ci:
	@tools/setup packages $(DEBIAN13_PACKAGES)
	@tools/userland --online $(DEBIAN13) tools/setup test
	@tools/userland $(DEBIAN13) make test-userland

# The tests that rest most on a release's libraries and programs.
USERLAND_TESTS := containers/test_containers.py containers/test_container_labels.py dns/test_dns.py \
	gateway/test_judging.py gateway/test_real_clients.py gateway/test_streams.py jobs/test_action.py \
	run/test_run.py
.PHONY: userland-programs test-userland
userland-programs:
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(UNIT_TESTS) $(KERNEL_TESTS) $(LAB_PROGRAMS)

test-userland: userland-programs
	@$(MAKE) $(SUBMAKE_FLAGS) --output-sync=target test-unit test-kernel
	@$(MAKE) --no-print-directory test-lab PYTEST='$(addprefix tests/lab/,$(USERLAND_TESTS))'

test-kernel: $(KERNEL_TESTS)
	@set -e; for test in $^; do $(LAB) $$test; done

# Each pytest-xdist worker starts in a lab of its own, and takes whole files. A lab spends a
# quarter of its time waiting, so three fill two cores.
LABS ?= 3
RUN_PYTEST = POSTERN=$< PYTHONPATH=tools $(PYTHON) -B -m pytest -q --basetemp=$(BUILD)/pytest \
	--tx='$(LABS)*popen//python=$(LAB) $(PYTHON)'
test-lab: $(LAB_PROGRAMS)
	@$(RUN_PYTEST) --dist=loadfile --ignore=tests/lab/links/test_vms.py --ignore=tests/lab/cluster \
		$(PYTEST)

test-vms: LABS = 2
test-vms: $(BUILD)/asan/postern $(GUEST_KERNEL)
	@$(RUN_PYTEST) --dist=load tests/lab/links/test_vms.py $(PYTEST)

.PHONY: test-console
test-console: LABS = 2
test-console: $(BUILD)/asan/postern
	@$(RUN_PYTEST) --dist=load tests/lab/console/in_chromium.py $(PYTEST)

# The tools that `postern import` reads for are asked for their own verdicts.
SANDBOX_RUNTIME_VERSION := 0.0.84
SANDBOX_RUNTIME := $(BUILD)/sandbox-runtime-$(SANDBOX_RUNTIME_VERSION)
$(SANDBOX_RUNTIME)/package-lock.json:
	@mkdir -p $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --loglevel=error \
		@anthropic-ai/sandbox-runtime@$(SANDBOX_RUNTIME_VERSION)

.PHONY: test-imports
test-imports: LABS = 2
test-imports: $(BUILD)/asan/postern $(SANDBOX_RUNTIME)/package-lock.json
	@SANDBOX_RUNTIME=$(SANDBOX_RUNTIME) $(RUN_PYTEST) --dist=load tests/lab/policy/oracles.py $(PYTEST)

# Debian has no actionlint, so it comes from the PATH, or else from conda-forge.
ACTIONLINT_VERSION := 1.7.12
ACTIONLINT_HOME := $(abspath $(BUILD))/actionlint-$(ACTIONLINT_VERSION)
ACTIONLINT := $(or $(shell command -v actionlint),$(ACTIONLINT_HOME)/env/bin/actionlint)
$(ACTIONLINT_HOME)/env/bin/actionlint:
	@command -v micromamba >/dev/null || { echo "Install actionlint, or install micromamba," \
		"with which this takes it from conda-forge." >&2; exit 1; }
	@rm -rf $(ACTIONLINT_HOME)/env
	@MAMBA_ROOT_PREFIX=$(ACTIONLINT_HOME)/mamba micromamba create --quiet --yes --override-channels \
		--channel conda-forge --prefix $(ACTIONLINT_HOME)/env actionlint=$(ACTIONLINT_VERSION)

.PHONY: test-workflows
test-workflows: $(ACTIONLINT)
	@ACTIONLINT=$< $(LAB) $(PYTHON) -m pytest -q tests/lab/jobs/workflows.py $(PYTEST)

# OpenTelemetry's protobuf definitions and attribute names are plain Python, which Debian lacks.
OTEL_PROTO_VERSION := 1.45.1
OTEL_CONVENTIONS_VERSION := 0.65b0
OTEL_HOME := $(abspath $(BUILD))/opentelemetry-$(OTEL_PROTO_VERSION)-$(OTEL_CONVENTIONS_VERSION)
$(OTEL_HOME)/installed:
	@command -v micromamba >/dev/null || { echo "Install micromamba, with which this takes" \
		"OpenTelemetry's definitions from conda-forge." >&2; exit 1; }
	@rm -rf $(OTEL_HOME)/env
	@MAMBA_ROOT_PREFIX=$(ACTIONLINT_HOME)/mamba micromamba create --quiet --yes --override-channels \
		--channel conda-forge --no-deps --no-pyc --prefix $(OTEL_HOME)/env \
		opentelemetry-proto=$(OTEL_PROTO_VERSION) \
		opentelemetry-semantic-conventions=$(OTEL_CONVENTIONS_VERSION)
	@touch $@

.PHONY: test-monitoring
test-monitoring: $(BUILD)/asan/postern $(BUILD)/asan/postern-export $(OTEL_HOME)/installed
	@POSTERN=$< $(LAB) env OPENTELEMETRY=$(OTEL_HOME)/env $(PYTHON) -B -m pytest -q \
		tests/lab/export/monitoring.py $(PYTEST)

C_FILES := $(shell find bpf user tests tools -name '*.[ch]')
JS_FILES = $(shell find tests tools user -name '*.js' -o -name '*.[cm]js')
SCRIPTS = $(shell grep -rlE '^.!/bin/(ba)?sh' .ci tools tests) tools/packaging/completion.bash
TIDY_STAMPS := $(patsubst %,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

lint: lint-format lint-scripts lint-modules $(TIDY_STAMPS)

lint-modules:
	$(PYTHON) tools/check_layers.py

# Versions of clang-format disagree, so every release uses this one, which they all package.
CLANG_FORMAT ?= clang-format-19
lint-format:
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

format:
	$(CLANG_FORMAT) -i $(C_FILES)

# A Node.js that is not Debian's needs NODE_PATH to find the modules of Debian's eslint.
# The default format needs packages that eslint only recommends.
lint-scripts:
	shellcheck $(SCRIPTS)
	NODE_PATH=/usr/share/nodejs eslint --format unix $(JS_FILES)
	tsc --project tsconfig.json
	tsc --project user/console/tsconfig.json
	$(PYTHON) -m flake8
	$(PYTHON) -m mypy --no-error-summary

# A few loops would take the analyzer half a minute each.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=15000
TIDY_FLAGS = $(HOST_FLAGS) -Itests
$(BUILD)/tidy/bpf/%: TIDY_FLAGS = $(BPF_FLAGS)

# clang-tidy writes no dependency file, so the preprocessor does. It is only heard when it fails,
# because it always counts the warnings that it hid in system headers.
$(BUILD)/tidy/%.ok: % .clang-tidy | $(SKELETON)
	@mkdir -p $(@D)
	@$(CLANG) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	clang-tidy --quiet $< -- $(TIDY_FLAGS) $(ANALYZER_BUDGET) \
		>$(@:.ok=.log) 2>&1 || { cat $(@:.ok=.log); false; }
	@touch $@

SOAK_SECONDS ?= 420
SOAK_SEED ?= 1
.PHONY: soak
soak: $(BUILD)/$(if $(ASAN),asan/)postern
	@POSTERN=$< timeout --verbose 600 $(LAB) env PYTHONPATH=tools:tests/lab/fixtures $(PYTHON) tests/soak \
		--seconds=$(SOAK_SECONDS) --seed=$(SOAK_SEED) $(if $(ASAN),--sanitized)

.PHONY: bench
bench:
	@tools/setup bench
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all $(BUILD)/bench/burst $(BUILD)/bench/sleepers
	@POSTERN=$(BUILD)/postern $(LAB) $(PYTHON) -m bench $(BUILD)/bench $(ONLY)

$(BUILD)/bench/sleepers: BENCH_LDFLAGS := -static
$(BUILD)/bench/%: tools/bench/%.c
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) -O2 $(BENCH_LDFLAGS) $< -o $@
