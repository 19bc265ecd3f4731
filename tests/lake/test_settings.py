"""AWS settings come from the caller: its variables, its profiles, and the roles that those name."""

import json
import re

import pytest
from faulty_proxy import refusal

ENDPOINTS = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL_GLUE"]
ROLE = "arn:aws:iam::123456789012:role/reader"


@pytest.fixture
def signer(folder, proxy):
    """Runs a query, and gives the key id and the region that signed its last request."""
    key = folder.put("f", {"n": [1]})

    def run(shell):
        assert shell.rows(f"SELECT n FROM parquet_scan('{key}')") == [(1,)]
        return re.search(r"Credential=([^/]+)/\d+/([^/]+)/s3", proxy.requests[-1].headers["authorization"]).groups()

    return run


@pytest.fixture
def with_files(shell, directory):
    """A caller with only these files. The endpoint stays in its environment."""

    def make(config, credentials=""):
        (directory / ".aws").mkdir(exist_ok=True)
        (directory / ".aws/config").write_text(config)
        (directory / ".aws/credentials").write_text(credentials)
        unset = [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_REGION",
            "AWS_DEFAULT_REGION",
            "AWS_CONFIG_FILE",
            "AWS_SHARED_CREDENTIALS_FILE",
        ]
        return shell.using(HOME=directory, **dict.fromkeys(unset))

    return make


def test_variables_outrank_the_credentials_file_which_outranks_the_config(with_files, signer, proxy):
    caller = with_files(
        "[default]\nregion = eu-north-1\naws_access_key_id = config\naws_secret_access_key = s\n"
        "; A comment\n[profile  other]\nregion=ap-east-1\ns3 =\n  addressing_style = path\naws_session_token = t=en\n",
        "[default]\naws_access_key_id = first\naws_secret_access_key = s\n[other]\nAWS_ACCESS_KEY_ID=second\naws_secret_access_key=s\n",
    )
    assert signer(caller) == ("first", "eu-north-1")
    assert signer(caller.using(AWS_PROFILE="other")) == ("second", "ap-east-1")
    assert proxy.requests[-1].headers["x-amz-security-token"] == "t=en"
    assert signer(caller.using(AWS_ACCESS_KEY_ID="own", AWS_SECRET_ACCESS_KEY="s", AWS_DEFAULT_REGION="x-1")) == (
        "own",
        "x-1",
    )


def test_a_services_section_outranks_a_profiles_endpoint(with_files, signer, proxy, store):
    caller = with_files(
        f"[default]\nendpoint_url = {store.endpoint}\nservices = own\naws_access_key_id = k\naws_secret_access_key = s\n"
        f"[services own]\ns3 =\n  endpoint_url = {proxy.endpoint}/\n"
    )
    assert signer(caller.using(**dict.fromkeys(["AWS_ENDPOINT_URL", *ENDPOINTS]))) == ("k", "us-east-1")


def test_roles_and_processes(with_files, signer, proxy, directory):
    (directory / "token").write_text("a-web-token\n")
    (directory / "issued").write_text(json.dumps({"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"}))
    caller = with_files(
        f"[profile base]\ncredential_process = cat '{directory}/issued'\n"
        f"[profile role]\nrole_arn = {ROLE}\nsource_profile = base\nexternal_id = outside\n"
    )
    assert signer(caller.using(AWS_PROFILE="base"))[0] == "process"
    for changes, proof in [
        ({"AWS_PROFILE": "role"}, b"ExternalId=outside"),
        ({"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, b"WebIdentityToken=a-web-token"),
    ]:
        proxy.reset()
        assert signer(caller.using(**changes))[0].startswith("ASIA")
        signer(caller.using(**changes))
        assert [proof in request.body for request in proxy.requests] == [True, False, False]


def test_without_credentials_requests_are_not_signed(with_files, folder, proxy):
    query = f"SELECT n FROM parquet_scan('{folder.put('f', {'n': [1]})}')"
    assert "no credentials were found" in with_files("").error(query)
    folder.s3.put_object_acl(Bucket=folder.bucket, Key=folder.prefix + "f", ACL="public-read")
    assert with_files("").rows(query) == [(1,)]
    assert ["authorization" in request.headers for request in proxy.requests] == [False, False]


def test_a_bucket_in_another_region_is_followed(shell, signer, proxy):
    moved = refusal(301, "PermanentRedirect", (("x-amz-bucket-region", "sa-east-1"),))
    proxy.rule = lambda request: None if "sa-east-1" in request.headers["authorization"] else moved
    assert signer(shell.using(AWS_ACCESS_KEY_ID="traveller")) == ("traveller", "sa-east-1")


@pytest.mark.parametrize(
    ("config", "changes", "complaint"),
    [
        ("", {"AWS_PROFILE": "absent"}, "profile `absent` is in neither"),
        ("", {"AWS_ACCESS_KEY_ID": "alone"}, "must be set together"),
        ("", {"AWS_ACCESS_KEY_ID": "two\nlines", "AWS_SECRET_ACCESS_KEY": "hush"}, "unprintable"),
        ("", {"AWS_ENDPOINT_URL_S3": "localhost:9000"}, "is not a URL"),
        ("", {"AWS_REGION": "a/b"}, "not the name of an AWS region"),
        ("[default]\nsso_session = work\n", {}, "single sign-on is not supported"),
        (f"[default]\nrole_arn = {ROLE}\ncredential_source = Ec2InstanceMetadata\n", {}, "needs source_profile"),
        (f"[default]\nrole_arn = {ROLE}\nsource_profile = default\n", {}, "form a loop"),
        ("[default]\ncredential_process = echo hush\n", {}, "printed no credentials"),
        ("[default\naws_secret_access_key hush", {}, "not an AWS setting"),
    ],
)
def test_bad_settings_are_named_and_no_secret_is_shown(with_files, proxy, config, changes, complaint):
    message = with_files(config).using(**changes).error("SELECT * FROM parquet_scan('s3://lake/f')")
    assert complaint in message and "hush" not in message
    assert proxy.requests == []
