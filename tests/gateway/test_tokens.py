import hashlib

import pytest

from callyard import AsyncClient
from callyard.errors import SetupError
from callyard.gateway.tokens import Keyring, read_tokens

SECRET = "0123456789abcdef-hush"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "tokens.toml").write_text(text)
        return Keyring(AsyncClient(), read_tokens(str(tmp_path / "tokens.toml")))

    return load


def test_file_may_hold_only_a_digest(load):
    digest = hashlib.sha256(SECRET.encode()).hexdigest()
    keyring = load(f'[ada]\nsha256 = "{digest}"')
    assert keyring.find(SECRET).name == "ada"
    assert keyring.find(digest) is None


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "has no tokens"),
        (f"[a]\nsecret = {SECRET}", "cannot be read as TOML"),
        (f'a = "{SECRET}"', "token 'a'"),
        ("[a]", "either secret or sha256"),
        ('[a]\nsecret = "hush"', "16 to 512"),
        (f'[a]\nsha256 = "{SECRET}"', "sha256"),
        (f'[a]\nsecret = "{SECRET}"\ntool = ["x"]', "tool: Extra"),
        (f'[a]\nsecret = "{SECRET}"\nright = ["call", "approve"]', "right"),
        (f'[a]\nsecret = "{SECRET}"\ncaller = ""', "caller must be"),
        (f'[a]\nsecret = "{SECRET}"\n[b]\nsecret = "{SECRET}"\nright = "approve"', "same secret"),
        (f'[a]\nsecret = "{SECRET}"\n[b]\nsecret = "{SECRET}2"\ncaller = "a"\ncontext = 1', "two callers"),
    ],
)
def test_bad_file_is_explained_without_its_secrets(load, text, complaint):
    with pytest.raises(SetupError, match=complaint) as caught:
        load(text)
    assert "hush" not in str(caught.value)
