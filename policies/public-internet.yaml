# Everything but private ranges, this host and cloud metadata
#
# This protects your own network. It does nothing to keep data in. It names no vendor's hosts, and
# was not tried live.
allow:
  - "*"                         # any name may be looked up
  - 0.0.0.0/0                   # any public address, on every port
  - "::/0"
