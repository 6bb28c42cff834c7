"""Which pods are guarded, and from when."""


def test_a_selected_pod_is_guarded(team):
    team.policy(allow=["allowed.test"])
    team.assert_guarded(*team.pods())
