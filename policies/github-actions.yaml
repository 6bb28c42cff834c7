# GitHub Actions: what the runner itself needs during a job, with checkout, caches and artifacts
#
# The hosts were not tried live. They come from:
# github/docs at 02ac71cd67f1, data/reusables/actions/runner-essential-communications.md
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
# The githubapp.com hosts are in neither; other projects' allow lists and logs have them.
# Every step can reach these too. Anyone can own a repository there, with its artifacts and caches,
# so a job can push data to a stranger's.
allow:
  - github.com
  - api.github.com
  - codeload.github.com                   # actions
  - "*.actions.githubusercontent.com"     # jobs, results and OIDC tokens, of every customer
  # A hosted machine's agent, which shares the runner's cgroup.
  - hosted-compute-*.githubapp.com
  - glb-*-public-internal.githubapp.com
  # Logs, summaries, artifacts and caches. GitHub's list for runners has *.blob.core.windows.net,
  # which opens every Azure customer's storage. These are the accounts that it names elsewhere.
  - productionresultssa0.blob.core.windows.net
  - productionresultssa1.blob.core.windows.net
  - productionresultssa2.blob.core.windows.net
  - productionresultssa3.blob.core.windows.net
  - productionresultssa4.blob.core.windows.net
  - productionresultssa5.blob.core.windows.net
  - productionresultssa6.blob.core.windows.net
  - productionresultssa7.blob.core.windows.net
  - productionresultssa8.blob.core.windows.net
  - productionresultssa9.blob.core.windows.net
  - productionresultssa10.blob.core.windows.net
  - productionresultssa11.blob.core.windows.net
  - productionresultssa12.blob.core.windows.net
  - productionresultssa13.blob.core.windows.net
  - productionresultssa14.blob.core.windows.net
  - productionresultssa15.blob.core.windows.net
  - productionresultssa16.blob.core.windows.net
  - productionresultssa17.blob.core.windows.net
  - productionresultssa18.blob.core.windows.net
  - productionresultssa19.blob.core.windows.net
