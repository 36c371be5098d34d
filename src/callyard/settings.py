"""Every setting. Each is read from the variable of its name in capitals, after `CALLYARD_`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from callyard.errors import SetupError
from callyard.limits import JsonLimits

MIB = 2**20
DAY = 86_400.0
LogLevel = Literal["debug", "info", "warning", "error"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CALLYARD_", env_ignore_empty=True)

    url: str = Field(default="redis://localhost:6379/0", repr=False)
    unavailable_after: PositiveFloat = 30
    max_json_bytes: PositiveInt = JsonLimits.max_bytes
    max_json_depth: Annotated[int, Field(gt=0, le=190)] = JsonLimits.max_depth
    max_model_chars: PositiveInt = 100_000
    max_queue_depth: PositiveInt = 1_000_000
    call_expires: PositiveFloat = 300
    approval_expires: PositiveFloat = DAY

    result_ttl: PositiveFloat = DAY
    result_bytes: PositiveInt = 256 * MIB
    audit_ttl: PositiveFloat = 7 * DAY
    audit_bytes: PositiveInt = 32 * MIB

    sandbox: Literal["standard", "strict", "off"] | None = None
    lease: Annotated[float, Field(ge=1)] = 8
    grace: Annotated[float, Field(ge=0)] = 25
    max_runners: PositiveInt = 256
    runner_idle: PositiveFloat = 60
    max_output_bytes: PositiveInt = 4 * MIB
    log_level: LogLevel = "warning"
    record_payloads: bool = False
    flower_rate: PositiveInt = 200
    flower_login: SecretStr | None = None
    webhook_urls: Annotated[list[str], NoDecode] = Field(default=[], repr=False)
    webhook_secret: SecretStr | None = None
    webhook_bytes: PositiveInt = 64 * MIB
    webhook_linger: PositiveFloat = 3600

    @field_validator("webhook_urls", mode="before")
    @classmethod
    def _split(cls, urls: Any) -> Any:
        return urls.replace(",", " ").split() if isinstance(urls, str) else urls

    @field_validator("log_level", "sandbox", mode="before")
    @classmethod
    def _lower(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @property
    def json_limits(self) -> JsonLimits:
        return JsonLimits(self.max_json_bytes, self.max_json_depth)


def load_settings(**overrides: Any) -> Settings:
    """The settings in the environment, under those overrides that are not None."""
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        problems = (f"CALLYARD_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise SetupError("; ".join(problems)) from None
