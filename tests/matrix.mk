# Tests on other kernels, in QEMU guests, and with other compilers. See docs/verifier.md.

GUEST_SERIES := 6.1 6.12
GUEST_KERNEL := build/vm/6.1/initrd

build/vm/6.1/initrd: $(KERNEL_DEB_6.1)
build/vm/6.12/initrd: $(KERNEL_DEB_6.12)
$(GUEST_SERIES:%=build/vm/%/initrd): build/vm/%/initrd: tools/vm/kernel tools/vm/init
	@tools/setup full
	tools/vm/kernel $(@D) $* $(KERNEL_DEB_$*)

# $(call in_guest,SERIES) starts a command line that runs in a guest.
in_guest = GUEST_LINUX=$1 $(LAB) $(PYTHON) -m lab.vm

# Builds with another clang

# They differ only in the BPF programs. So each compiles those, and the files that see their
# skeleton, in a folder of its own, and takes the rest from one archive.
MATRIX := $(BUILD)/matrix
SKELETON_USERS := $(wildcard user/kernel/*.c)
MATRIX_TESTS := $(filter-out jail,$(basename $(notdir $(wildcard tests/kernel/*.c))))
COMMON := $(MATRIX)/common.a

$(BUILD)/obj/tests/%.o: HOST_FLAGS += -Itests
$(MATRIX)/common.a: $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out $(SKELETON_USERS),$(SOURCES)) \
		$(TEST_SUPPORT))
	@mkdir -p $(@D)
	rm -f $@
	$(AR) rcs $@ $^

$(MATRIX_TESTS:%=$(BUILD)/bin/%): $(BUILD)/bin/%: $(BUILD)/obj/tests/kernel/%.o
$(MATRIX_TESTS:%=$(BUILD)/bin/%): LDLIBS += -lcmocka
$(addprefix $(BUILD)/bin/,postern $(MATRIX_TESTS)): $(SKELETON_USERS:%.c=$(BUILD)/obj/%.o) $(COMMON)
	@mkdir -p $(@D)
	$(CC) $(filter %.o,$^) $(COMMON) $(LIBS) -o $@

# CLANGS is set by the targets that start a second make, so that no other target asks apt.
CLANG_BUILDS := $(CLANGS:%=build-%)
.PHONY: $(CLANG_BUILDS)
$(CLANG_BUILDS): build-%: $(COMMON)
	@$(MAKE) --no-print-directory --silent BUILD=$(MATRIX)/$* CLANG=$* COMMON=$(COMMON) \
		$(addprefix $(MATRIX)/$*/bin/,postern $(MATRIX_TESTS))

# $(call with_clangs,FILTER,TARGETS) installs the clangs that FILTER lets through, and makes TARGETS.
with_clangs = clangs="$(or $(CLANGS),$$(tools/vm/clangs))" && clangs=$$(echo $$(printf '%s\n' \
	$$clangs | $1)) && tools/setup packages $$clangs && \
	$(MAKE) $(SUBMAKE_FLAGS) --output-sync=target --silent CLANGS="$$clangs" $2

# The matrix: tests/kernel/ for each pair of compiler and kernel, with one boot for each kernel.

MATRIX_PROGRAMS = $(foreach clang,$(CLANGS),$(MATRIX_TESTS:%=$(MATRIX)/$(clang)/bin/%))
MATRIX_GUESTS := $(GUEST_SERIES:%=matrix-linux-%)
.PHONY: test-matrix test-matrix-ci matrix-host $(MATRIX_GUESTS)

test-matrix-ci: test-matrix
test-matrix:
	+@$(call with_clangs,cat,$(MATRIX_GUESTS) matrix-host)

matrix-host: $(CLANG_BUILDS)
	@$(LAB) tests/guest/programs $(MATRIX_PROGRAMS)

$(MATRIX_GUESTS): matrix-linux-%: $(CLANG_BUILDS) build/vm/%/initrd
	@$(call in_guest,$*) env MODEL_POLICIES=50 $(LAB) tests/guest/programs $(MATRIX_PROGRAMS)

# Lab tests in guests, side by side. Each tests/guest/NAME.txt lists those of one guest.

GUESTS := $(patsubst tests/guest/%.txt,test-guest-%,$(wildcard tests/guest/*.txt))
.PHONY: test-kernels $(GUESTS) test-guest-newest-clang guest-packets-by-clang

test-kernels:
	+@$(call with_clangs,tail -n1,$(GUESTS) guest-packets-by-clang)

series_of = $(if $(filter test-guest-packets,$1),6.12,6.1)
$(foreach guest,$(GUESTS),$(eval $(guest): build/vm/$(call series_of,$(guest))/initrd))
$(GUESTS): test-guest-%: $(BUILD)/postern
	@$(call in_guest,$(call series_of,$@)) env POSTERN=$< tests/guest/run tests/guest/$*.txt

# Docker under systemd takes minutes to emulate, so test-kernels leaves it out.
.PHONY: test-guest-job
test-guest-job: $(BUILD)/postern $(GUEST_KERNEL)
	@$(call in_guest,6.1) env POSTERN=$< $(LAB) $(PYTHON) -m pytest -q --color=no -p no:xdist \
		tests/lab/jobs/guest_job.py $(PYTEST)

test-guest-newest-clang:
	+@$(call with_clangs,tail -n1,guest-packets-by-clang)

guest-packets-by-clang: $(CLANG_BUILDS) $(GUEST_KERNEL)
	@$(call in_guest,6.1) env POSTERN=$(MATRIX)/$(CLANGS)/bin/postern tests/guest/run \
		tests/guest/packets.txt
