# The upgrade from the last release, which is built from its commit by the only clang that it suits.
RELEASE_VERSION := 0.1.0
RELEASE_COMMIT := a10f06838c08e347f3227e063928d7ae01d62031
RELEASE := $(BUILD)/release-$(RELEASE_VERSION)

$(RELEASE)/postern.deb:
	@git cat-file -e $(RELEASE_COMMIT) || \
		{ echo "This needs release $(RELEASE_VERSION)'s commit. Run: git fetch --unshallow" >&2; exit 1; }
	@tools/setup packages clang-14
	@set -e; tree=$$(mktemp -d); trap 'rm -rf "$$tree"' EXIT; \
	git archive $(RELEASE_COMMIT) | tar -x -C "$$tree"; \
	env -u MAKEFLAGS make -s -C "$$tree" -j$(JOBS) CLANG=clang-14 deb; \
	install -D "$$tree/build/postern" $(@D)/postern; \
	mv "$$tree"/build/postern_*.deb $@

UPGRADE_ENV = RELEASE=$(RELEASE) PACKAGE=$$(echo $(BUILD)/postern_$(VERSION)_*.deb)

.PHONY: test-upgrade
test-upgrade: $(BUILD)/asan/postern $(RELEASE)/postern.deb deb $(GUEST_KERNEL)
	@$(UPGRADE_ENV) $(RUN_PYTEST) --dist=load tests/lab/daemon/upgrade.py $(PYTEST)
	@$(call in_guest,6.1) env $(UPGRADE_ENV) POSTERN=$(BUILD)/postern $(LAB) $(PYTHON) -m pytest -q \
		--color=no -p no:xdist 'tests/lab/daemon/upgrade.py::test_traffic_on_both_hooks_sees_no_gap[killed]'
