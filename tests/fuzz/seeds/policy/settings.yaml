version: 1
mode: audit
use: [./base.yaml]
allow: [a.test]
max_sent: 100MiB
inbound: deny
dns:
  upstream: [192.0.2.53, "[2001:db8::53]:5353"]
