# OpenAI's API
#
# The hosts were not tried live. They come from:
# openai/openai-python at e43b422412a9, src/openai/_client.py
allow:
  - api.openai.com
