import json
from urllib.parse import quote, quote_plus

import pytest
from pydantic import BaseModel, SecretStr

from callyard import Toolbox
from callyard.redact import Redactor, is_secret_name, scrub, scrub_json, secret_values

SECRET = "p@ss/w\"ör'd \\+1"


class Account(BaseModel):
    user: str
    pin: SecretStr | None = None
    deputy: "Account | None" = None


@pytest.mark.parametrize(
    "name",
    [
        *["password", "newPassword", "password2", "PGPASSWORD", "token", "access_token", "api_key", "apiKey"],
        *[
            "X-API-Key",
            "client_secret",
            "aws_secret_access_key",
            "Authorization",
            "private_key",
            "credentials",
        ],
    ],
)
def test_name_is_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["max_tokens", "token_count", "page_token", "key", "author", "secretary", "secret_name", "tokenizer"],
)
def test_name_is_not_secret(name):
    assert not is_secret_name(name)


def test_secrets_are_masked_at_any_depth_by_type_and_by_name():
    def log_in(accounts: list[Account], codes: dict[str, SecretStr], headers: dict, max_tokens: int): ...

    tools = Toolbox()
    tools.add(log_in)
    redactor = Redactor(tools.tools["log_in"].spec.parameters)
    arguments = {
        "accounts": [{"user": "ann", "deputy": {"user": "bob", "pin": "4711"}}],
        "codes": {"door": "open sesame"},
        "headers": {"Authorization": "Bearer abc123", "Accept": "*/*"},
        "max_tokens": 5,
    }
    assert redactor.arguments(arguments) == {
        "accounts": [{"user": "ann", "deputy": {"user": "bob", "pin": "***"}}],
        "codes": {"door": "***"},
        "headers": {"Authorization": "***", "Accept": "*/*"},
        "max_tokens": 5,
    }
    assert redactor.secrets(arguments) == ["4711", "open sesame", "Bearer abc123", "abc123"]


def test_secret_values_come_from_names_and_from_addresses():
    env = {
        "RATES_KEY": "rates-key",
        "GITHUB_TOKEN_CI": "github-token",
        "DATABASE_URL": "postgres://app:p%40ssword@db/shop",
        "CACHE": "redis://:cache-pass@cache:6379/0",
        "DSN": "host=db password='two words' user=app",
        "FEED": "https://example.com/feed?lang=en&api_key=feed-key",
        "RATES_URL": "http://127.0.0.1:8000/rates",
        "KEY_FILE": "/run/key",
        "KEYBOARD": "dvorak",
        "PWD": "/srv/app",
        "EMPTY_TOKEN": "",
    }
    expected = ["rates-key", "github-token", "p%40ssword", "p@ssword", "cache-pass", "two words", "feed-key"]
    assert secret_values(env) == expected


@pytest.mark.parametrize("spell", [str, quote, quote_plus, repr, json.dumps, lambda text: repr(text.encode())])
def test_every_spelling_of_a_secret_is_scrubbed(spell):
    text = f"before {spell(SECRET)} after"
    expected = scrub(text, [SECRET])
    assert expected.replace('"', "'") in ("before *** after", "before '***' after", "before b'***' after")
    for ascii_only in (True, False):
        document = json.dumps({text: [text, 1.5]}, ensure_ascii=ascii_only)
        assert json.loads(scrub_json(document, [SECRET])) == {expected: [expected, 1.5]}


def test_short_values_are_left_alone_and_long_ones_go_whole():
    assert scrub("true: abcdef-ghi", ["true", "", "abcdef", "abcdef-ghi"]) == "true: ***"


def test_scrubbed_json_stays_valid():
    assert json.loads(scrub_json('{"pin":12345678,"n":1}', ["12345678"])) == {"pin": "***", "n": 1}
    assert json.loads(scrub_json('["\\nabcdef"]', ["nabcdef"])) == ["\nabcdef"]
    assert json.loads(scrub_json('["abc","def"]', ['abc","def'])) == ["abc", "def"]


def test_json_without_a_secret_is_returned_as_it_is():
    text = '{"a": "b"}'
    assert scrub_json(text, [SECRET]) is text
