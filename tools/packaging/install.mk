# Installing, and the Debian package. docs/install.md lists what goes where.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
UNITDIR ?= $(PREFIX)/lib/systemd/system
BASHDIR ?= $(DATADIR)/bash-completion/completions
ZSHDIR ?= $(DATADIR)/zsh/site-functions

PACKAGING := tools/packaging
IMAGE_PROGRAMS := postern postern-kubernetes postern-cni
PROGRAMS := $(IMAGE_PROGRAMS) postern-export
EXAMPLES := $(wildcard policies/examples/*.yaml)
MANUALS := $(BUILD)/man/postern.1 $(BUILD)/man/postern-policy.5

# The binary looks here whatever the prefix is.
POLICYDIR := /etc/postern/policies

# Each is SOURCE:DESTINATION.
DATA_FILES = \
	$(BUILD)/man/postern.1:$(MANDIR)/man1/postern.1 \
	$(BUILD)/man/postern-policy.5:$(MANDIR)/man5/postern-policy.5 \
	$(PACKAGING)/postern.service:$(UNITDIR)/postern.service \
	$(PACKAGING)/postern-export.service:$(UNITDIR)/postern-export.service \
	$(PACKAGING)/completion.bash:$(BASHDIR)/postern \
	$(PACKAGING)/completion.zsh:$(ZSHDIR)/_postern \
	$(PACKAGING)/policy.schema.json:$(DATADIR)/postern/policy.schema.json \
	docs/openapi.yaml:$(DATADIR)/doc/postern/openapi.yaml \
	$(PACKAGING)/monitoring/alerts.yaml:$(DATADIR)/doc/postern/alerts.yaml \
	$(PACKAGING)/monitoring/dashboard.json:$(DATADIR)/doc/postern/dashboard.json \
	$(foreach file,$(EXAMPLES),$(file):$(DATADIR)/postern/examples/$(notdir $(file)))

.PHONY: man install uninstall deb image

man: $(MANUALS)

$(BUILD)/man/postern.1: $(BUILD)/postern $(PACKAGING)/help.awk
$(BUILD)/man/postern-policy.5: docs/policy.md $(PACKAGING)/tables.awk
$(MANUALS): $(PACKAGING)/manual
	@mkdir -p $(@D)
	$(PACKAGING)/manual $(@F) $(VERSION) $(BUILD)/postern > $@

install: $(PROGRAMS:%=$(BUILD)/%) $(MANUALS)
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(PROGRAMS:%=$(BUILD)/%)
	@set -e; for pair in $(DATA_FILES); do \
		install -v -D -m 644 "$${pair%%:*}" "$(DESTDIR)$${pair#*:}"; done
	sed -i 's|=/usr/local/bin/|=$(BINDIR)/|' "$(DESTDIR)$(UNITDIR)/postern.service" \
		"$(DESTDIR)$(UNITDIR)/postern-export.service"
	@[ -d "$(DESTDIR)$(POLICYDIR)" ] || install -d "$(DESTDIR)$(POLICYDIR)" || \
		echo "Only containers that pick a policy by annotation need $(POLICYDIR)."

# Policies and logs stay.
uninstall:
	rm -f $(PROGRAMS:%="$(DESTDIR)$(BINDIR)/%")
	@set -e; for pair in $(DATA_FILES); do rm -f -v "$(DESTDIR)$${pair#*:}"; done
	@rmdir "$(DESTDIR)$(DATADIR)/postern/examples" "$(DESTDIR)$(DATADIR)/postern" \
		"$(DESTDIR)$(DATADIR)/doc/postern" \
		"$(DESTDIR)$(POLICYDIR)" "$(DESTDIR)$(dir $(POLICYDIR))" 2>/dev/null || true

deb: $(PROGRAMS:%=$(BUILD)/%) $(MANUALS)
	rm -rf $(BUILD)/deb
	$(MAKE) --no-print-directory --silent install DESTDIR=$(BUILD)/deb/debian/postern PREFIX=/usr \
		ZSHDIR=/usr/share/zsh/vendor-completions >/dev/null
	$(PACKAGING)/deb/build $(VERSION) $(BUILD)/deb $(BUILD)

IMAGE := $(BUILD)/postern-$(VERSION).oci.tar
image: $(IMAGE)

$(BUILD)/image/%: $(BUILD)/%
	@mkdir -p $(@D)
	strip --remove-section=.comment --remove-section=.note.gnu.build-id -o $@ $<

$(IMAGE): tools/image.py $(IMAGE_PROGRAMS:%=$(BUILD)/image/%)
	/usr/bin/python3 $< $(VERSION) $@ $(filter-out $<,$^)
