# Anthropic's API
#
# The hosts were not tried live. They come from:
# anthropics/anthropic-sdk-python at 009b035305e0, src/anthropic/_client.py
allow:
  - api.anthropic.com
