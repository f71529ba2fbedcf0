"""The base class of settings that are written to model metadata, checkpoints and search journals."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, structs

Epochs = Annotated[int, Meta(ge=1, le=1_000_000)]
LearningRate = Annotated[float, Meta(ge=1e-8, le=1)]
WeightDecay = Annotated[float, Meta(ge=0, le=1)]
OptimiserName = Literal["soap", "adamw"]


class StoredSettings(Struct, frozen=True):
    """A field's encoded name is its key in recipes and in stored files: rename a field only with `field(name=...)`."""

    # The stored value of None, by key. The default is 0.
    STORED_NONE: ClassVar[dict[str, Any]] = {}

    def to_metadata(self) -> dict[str, Any]:
        """Return the values by stored key, in field order. Tuples stay tuples, since stored runs compare them."""
        values = {field.encode_name: getattr(self, field.name) for field in structs.fields(self)}
        return {key: self.STORED_NONE.get(key, 0) if value is None else value for key, value in values.items()}
