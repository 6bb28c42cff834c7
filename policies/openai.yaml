# OpenAI's API
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
allow:
  - api.openai.com
