# No network at all. The sandbox still reaches its own listeners on loopback.
#
#   postern run -p lockdown.yaml -- ./untrusted
#
# To cut off a sandbox that is running already, use 'postern lockdown NAME'.
allow: []
inbound: deny
