"""The base class of settings and records that are stored as JSON or TOML."""

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    """An immutable pydantic model that rejects unknown keys, so that a misspelt setting is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
