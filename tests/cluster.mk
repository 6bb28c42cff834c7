# Two Kubernetes nodes in the lab, with Postern installed from the chart and the image.
CLUSTER_CACHE ?= $(BUILD)/cluster
CLUSTER_PACKAGES := containerd runc containernetworking-plugins iptables nftables busybox-static jq \
	bind9-dnsutils haproxy nginx dnsmasq-base curl openssl ca-certificates iproute2 golang-go musl-tools \
	python3-pytest python3-dnslib python3-yaml sudo
IN_CLUSTER_LAB = CLUSTER_CACHE=$(CLUSTER_CACHE) IMAGE=$(IMAGE) POSTERN=$(BUILD)/postern $(LAB)

.PHONY: cluster-parts test-cluster bench-cluster
cluster-parts:
	@tools/setup build
	@tools/setup packages $(CLUSTER_PACKAGES)
	@tools/lab/cluster/programs $(CLUSTER_CACHE)
	@$(MAKE) $(SUBMAKE_FLAGS) --silent image

test-cluster: cluster-parts
	@$(IN_CLUSTER_LAB) $(PYTHON) -m pytest -q tests/lab/cluster $(PYTEST)

bench-cluster: cluster-parts
	@$(IN_CLUSTER_LAB) $(PYTHON) -m bench.kubernetes
