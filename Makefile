VERSION := 0.2.0

BUILD ?= build
CLANG ?= clang
BPFTOOL ?= $(firstword $(wildcard /usr/lib/linux-tools/*/bpftool /usr/sbin/bpftool) bpftool)
PKG_CONFIG ?= pkg-config

CFLAGS ?= -O2 -g

# Each is NAME:MINIMUM. docs/install.md says which interface sets each minimum.
LIBRARIES := libbpf:1.0 yaml-0.1:0 libevent_core:2.1.8 libevent_extra:2.1.8 libcares:1.15 \
	jansson:2.13 libmnl:0 libseccomp:2.4.2 libidn2:0.13 libpsl:0 sqlite3:3.5 zlib:1.2.4 libcrypto:3.0 \
	libcurl:7.87
LIBRARY_NAMES = $(foreach library,$(LIBRARIES),$(firstword $(subst :, ,$(library))))

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wno-format-nonliteral -Wstrict-prototypes
HARDENING := -fPIE -fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
HOST_FLAGS = -std=gnu11 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Iuser -Ibpf -isystem $(BUILD)/gen \
	$(WARNINGS) $(CPPFLAGS)
LIBS = -Wl,--as-needed $(shell $(PKG_CONFIG) --libs $(LIBRARY_NAMES)) -lresolv -lunistring -pthread $(LDLIBS)

# Loading libcurl and what it needs takes milliseconds, which every `postern run` would pay. So
# the Kubernetes roles and the exporter are programs of their own.
KUBERNETES_SOURCES := $(wildcard user/kubernetes/*.c)
EXPORT_SOURCES := $(wildcard user/export/*.c)
SOURCES := $(filter-out user/kubernetes/% user/export/% user/cni/%,$(wildcard user/*/*.c user/*/*/*.c))
COMMON_SOURCES := $(filter-out user/cli/main.c,$(SOURCES))
PRESETS := $(sort $(wildcard policies/*.yaml))
EQUIPPED := $(BUILD)/gen/equipped

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

all: $(BUILD)/postern $(BUILD)/postern-kubernetes $(BUILD)/postern-cni $(BUILD)/postern-export

$(EQUIPPED): Makefile tools/packaging/check-versions
	@CC='$(CC)' CLANG='$(CLANG)' BPFTOOL='$(BPFTOOL)' PKG_CONFIG='$(PKG_CONFIG)' \
		tools/packaging/check-versions $(LIBRARIES)
	@mkdir -p $(@D) && touch $@

include bpf/bpf.mk

$(foreach tree,obj asan,$(patsubst %.c,$(BUILD)/$(tree)/%.o,$(wildcard user/kernel/*.c tests/kernel/*.c))): \
	$(SKELETON)

# The directory is a prerequisite, so that removing a preset counts as a change.
$(BUILD)/gen/presets.inc: tools/packaging/embed-presets policies $(PRESETS)
	@mkdir -p $(@D)
	$< $(PRESETS) > $@

$(foreach tree,obj asan fuzz,$(BUILD)/$(tree)/user/policy/presets.o) \
$(BUILD)/tidy/user/policy/presets.c.ok: $(BUILD)/gen/presets.inc

$(BUILD)/gen/page.inc: tools/packaging/embed-page $(wildcard user/console/page user/console/page/*)
	@mkdir -p $(@D)
	$< $(sort $(wildcard user/console/page/*.*)) > $@

$(foreach tree,obj asan,$(BUILD)/$(tree)/user/console/files.o) \
$(BUILD)/tidy/user/console/files.c.ok: $(BUILD)/gen/page.inc

$(BUILD)/obj/%.o: %.c | $(EQUIPPED)
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) $(HARDENING) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/postern: $(SOURCES:%.c=$(BUILD)/obj/%.o)
	$(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/obj/common.a: $(COMMON_SOURCES:%.c=$(BUILD)/obj/%.o)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/postern-kubernetes: $(KUBERNETES_SOURCES:%.c=$(BUILD)/obj/%.o) $(BUILD)/obj/common.a
	$(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/postern-export: $(EXPORT_SOURCES:%.c=$(BUILD)/obj/%.o) $(BUILD)/obj/common.a
	$(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now $(LDFLAGS) $^ $(LIBS) -o $@

# The CNI plugin runs on the node, which may be any distribution, so it is static.
CNI_SOURCES := user/cni/main.c $(addprefix user/util/,alloc.c error.c file.c text.c)
CNI_LIBS = $(shell $(PKG_CONFIG) --static --libs jansson) -lunistring
$(BUILD)/postern-cni: $(CNI_SOURCES:%.c=$(BUILD)/obj/%.o)
	$(CC) $(CFLAGS) -static-pie -Wl,-z,relro,-z,now $(LDFLAGS) $^ $(CNI_LIBS) -o $@

# The same sources under ASan and UBSan, for the tests.
$(BUILD)/asan/%.o: %.c | $(EQUIPPED)
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) -Itests $(SANITIZERS) -MMD -MP -c $< -o $@

$(BUILD)/asan/postern: $(SOURCES:%.c=$(BUILD)/asan/%.o)
	$(CC) $(SANITIZERS) $^ $(LIBS) -o $@

$(BUILD)/asan/postern-kubernetes: $(patsubst %.c,$(BUILD)/asan/%.o,$(KUBERNETES_SOURCES) $(COMMON_SOURCES))
	$(CC) $(SANITIZERS) $^ $(LIBS) -o $@

$(BUILD)/asan/postern-export: $(patsubst %.c,$(BUILD)/asan/%.o,$(EXPORT_SOURCES) $(COMMON_SOURCES))
	$(CC) $(SANITIZERS) $^ $(LIBS) -o $@

$(BUILD)/asan/postern-cni: $(CNI_SOURCES:%.c=$(BUILD)/asan/%.o)
	$(CC) $(SANITIZERS) $^ $(CNI_LIBS) -o $@

clean:
	rm -rf $(BUILD)

include tools/packaging/install.mk
-include tests/tests.mk
-include $(shell find $(BUILD) -name debian13 -prune -o -name '*.d' -print 2>/dev/null)
