# An agent that repairs production data: its model, and one port of one private host.
#
#   postern run -p database-fix.yaml --timeout 10m -- ./agent
#
# To open the database for a sandbox that is running already, use a grant instead:
#
#   postern grant agent db.internal:5432 --private --for 10m
use: [anthropic]
allow:
  - to: db.internal:5432
    private: true               # the name may resolve to a private address
max_sent: 20MiB                 # bounds how much of the database can leave
inbound: deny
