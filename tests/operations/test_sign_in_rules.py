import pytest

from turbofan.errors import Forbidden, Invalid
from turbofan.operations.sign_in_rules import SignInRules
from turbofan.settings import Settings

GOOD = {
    "AIRFLOW__API__BASE_URL": "http://127.0.0.1:8080",
    "TURBOFAN_OIDC_ISSUER": "http://127.0.0.1:9400/",
    "TURBOFAN_OIDC_CLIENT_ID": "turbofan",
    "TURBOFAN_OIDC_ADMIN_GROUPS": "platform",
    "TURBOFAN_OIDC_VIEWER_GROUPS": " all staff , platform,",
}


def load(tmp_path, settings):
    return SignInRules.load(Settings.load({"AIRFLOW_HOME": str(tmp_path)} | settings))


@pytest.mark.parametrize(
    ("claim", "claims", "role"),
    [
        ("groups", {"groups": ["all staff", "platform"]}, "admin"),
        ("groups", {"groups": "all staff"}, "viewer"),
        ("groups", {"groups": ["Platform", "", {"platform": 1}]}, None),
        ("groups", {"groups": "not platform"}, None),
        ("realm_access.roles", {"realm_access": {"roles": ["platform"]}}, "admin"),
        ("urn:example.org/groups", {"urn:example.org/groups": ["platform"]}, "admin"),
    ],
)
def test_the_highest_role_of_the_exactly_matching_groups_is_given(tmp_path, claim, claims, role):
    rules = load(tmp_path, GOOD | {"TURBOFAN_OIDC_GROUPS_CLAIM": claim}).oidc

    assert rules.role_of(rules.groups_in(claims)) == role


def test_the_name_comes_from_the_first_claim_that_has_one(tmp_path):
    rules = load(tmp_path, GOOD).oidc

    assert rules.name_in({"sub": "1", "email": "e", "preferred_username": "p"}) == "p"
    assert rules.name_in({"sub": "1", "email": "e"}) == "e"
    with pytest.raises(Forbidden, match="NAME_CLAIM"):
        rules.name_in({"sub": "1", "email": "two\nlines"})


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"TURBOFAN_PASSWORD_LOGIN": "False"}, "nobody could sign in"),
        (GOOD | {"TURBOFAN_PASSWORD_LOGIN": "nope"}, "true or false"),
        (GOOD | {"TURBOFAN_OIDC_ADMIN_GROUP": "x"}, "no setting TURBOFAN_OIDC_ADMIN_GROUP"),
        (GOOD | {"TURBOFAN_OIDC_CLIENT_ID": " "}, "needs TURBOFAN_OIDC_CLIENT_ID"),
        (GOOD | {"TURBOFAN_OIDC_ISSUER": "http://provider.invalid"}, "https://"),
        (GOOD | {"AIRFLOW__API__BASE_URL": ""}, "base_url"),
        ({name: value for name, value in GOOD.items() if "GROUPS" not in name}, "nobody in"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, settings, problem):
    with pytest.raises(Invalid, match=problem):
        load(tmp_path, settings)
