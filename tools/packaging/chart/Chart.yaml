apiVersion: v2
name: postern
description: Egress allow-lists by name for pods, enforced with eBPF beside the cluster's own CNI
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
