name: Postern
description: Limit which hosts the rest of the job can reach, with its containers and builds.

inputs:
  allow:
    description: Entries to allow, separated by white space. An entry in braces takes a line of its own.
  deny:
    description: Entries to deny, whatever else allows them, written as for `allow`.
  use:
    description: Presets to add, separated by white space.
  policy:
    description: The text of a policy.
  policy-file:
    description: >-
      The path of a policy. A relative path is in the workspace, so the step must follow the checkout,
      and the guard starts only there.
  audit:
    description: Block nothing, and end with the policy that the job needs.
    default: "false"
  fail-on-deny:
    description: Fail the job if anything was denied, or in an audit would have been.
    default: "false"
  runner-hosts:
    description: Add the preset github-actions, without which the runner can open no new connection.
    default: "true"

# The runner runs every action's `pre` before the first step, and the `post`s in reverse order. So as
# a job's first step, this guards the other actions' `pre` and `post` too.
runs:
  using: node24
  pre: pre.cjs
  main: main.cjs
  post: post.cjs
  post-if: always()
