"""All secrets here are made up."""

import json

import pytest

from mldiagnostics.runtime.configs import as_json
from mldiagnostics.runtime.safety import secrets

SECRET_KEYS = """
token hf_access_token HF_TOKEN HFToken hftoken apiKey apikey wandb_api_key db.password db_pass PGPASSWORD
AWS_SECRET_ACCESS_KEY aws_access_key_id client-secret x-api-key Authorization auth MYSQL_PWD password2
hf_token_prod api_keys slack_webhook_url secret_key_base private_key cookie
"""
OTHER_KEYS = """
tokenizer_path max_tokens eos_token pad_token_id cache_key rng_key token_dropout tokens_per_step
forward_pass pass_at_k bypass password_file secret_name hf_token_path subtoken author monkey input_signature
num_keys hf_tokenizer api_url hub_url decoder_start_token
"""


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


@pytest.mark.parametrize("key", SECRET_KEYS.split())
def test_a_key_makes_a_secret_by_its_words_at_any_depth(key):
    assert as_json({"a": [{key: "abc"}], key: {"inner": [11112222]}}) == {
        "a": [{key: "[redacted]"}],
        key: {"inner": ["[redacted]"]},
    }


@pytest.mark.parametrize("key", OTHER_KEYS.split())
def test_other_values_are_kept(key):
    assert as_json({key: "abc"}) == {key: "abc"}


def test_switches_and_ids_of_tokens_are_no_secrets():
    kept = {"use_auth_token": True, "token": None, "newline_token": 198, "password": ""}
    assert as_json(kept) == kept
    assert as_json({"password": 1234}) == {"password": "[redacted]"}


def test_lists_of_names_and_values():
    configs = {
        "env": [{"name": "HF_TOKEN", "value": "fake-1"}, {"Key": "LOG_LEVEL", "Value": "info"}],
        "pairs": [("api_key", "fake-2"), ("seed", "3")],
        "argv": [
            "train.py",
            "--hf_token",
            "fake-3",
            "--steps",
            "100",
            "--use_auth_token",
            "--fast",
            "A_PASS=fake",
        ],
    }
    assert as_json(configs) == json.loads(
        json.dumps(configs).replace("=fake", "=[redacted]").replace("fake-1", "[redacted]")
        .replace("fake-2", "[redacted]").replace("fake-3", "[redacted]")
    )  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --lr=1 --hf_token=SECRET --max_tokens 5",
        "python train.py --hf-token SECRET --steps 100",
        "args='--password SECRET' next",
        "wandb.api_key=SECRET model.size=3",
        "export DB_PASS='SECRET'; run",
        "Command '['login', '--token', 'SECRET']' returned 1",
        '{"api_key": "SECRET", "eos_token": "</s>"}',
        '"{\\"api_key\\": \\"SECRET\\"}"',
        "os.environ['HF_TOKEN'] = 'SECRET'",
        "password: SECRET\nuser: me",
        "Authorization: SECRET",
        "postgres://me:SECRET@host:5432/db?sslmode=require",
        "redis://:SECRET@host",
        "https://SECRET@example.com/repo.git",
        "https://example.com:8080/a@b?X-Goog-Signature=SECRET&alt=media",
        "https://example.com/v1?key=SECRET",
        "Server=db;Password=SECRET;Pooling=true",
    ],
)
def test_secrets_in_text(text):
    assert secrets.redact(text.replace("SECRET", "fake.1_x")) == text.replace("SECRET", "[redacted]")


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        (f"bad hf_{'a' * 34}", "bad [redacted]"),
        ("postgres://me:p@ss/w0rd@host/db", "postgres://me:[redacted]@host/db"),
        ('--password "two words" x', '--password "[redacted]" x'),
        ("Authorization: Basic ZmFrZQ==", "Authorization: [redacted]"),
        ("KeyError: 'HF_TOKEN'", "KeyError: 'HF_TOKEN'"),
        ("ssh://git@host/repo if token == 5", "ssh://git@host/repo if token == 5"),
    ],
)
def test_where_a_secret_begins_and_ends(text, stored):
    assert secrets.redact(text) == stored


def test_a_secret_is_also_known_without_its_name(monkeypatch):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "fake-from-env")
    assert as_json({"db_pass": "fake-from-config", "who": "fake-from-env"})["who"] == "[redacted]"
    assert secrets.redact("no login with fake-from-config") == "no login with [redacted]"
