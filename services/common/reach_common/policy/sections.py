"""What the parts of policy are built from."""

import json
from typing import Annotated, Any

import jmespath
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, ValidationError
from pydantic_core import PydanticCustomError

from agentreach.wire import exact_json
from reach_common.names import check_name


def check_expression(text: str) -> str:
    try:
        jmespath.compile(text)
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None
    except ValueError as error:
        if getattr(error, "token_type", "") != "NUMBER":
            raise
        raise ValueError("in JMESPath a number goes between backticks, as in amount > `500`") from None
    return text


Name = Annotated[str, AfterValidator(check_name)]
Expression = Annotated[str, AfterValidator(check_expression)]
# 90 is shown as it was written, not as 90.0.
Number = Annotated[float, PlainSerializer(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)]
Seconds = Annotated[Number, Field(gt=0, le=86400)]
Count = Annotated[int, Field(ge=1, le=10**9)]


def mistake_at(place: tuple[str | int, ...], problem: str) -> ValidationError:
    """Lets the validator of a whole point at the part that is wrong."""
    kind = PydanticCustomError("mistake", "{problem}", {"problem": problem})
    return ValidationError.from_exception_data("policy", [{"type": kind, "loc": place, "input": None}])


def loads(text: bytes) -> Any:
    """A stored policy is one level deeper than what was applied, so this parser must have the higher limit."""
    return json.loads(text, parse_float=exact_json.ExactFloat)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def as_written(self, exclude: set[str] | None = None) -> dict[str, Any]:
        write = self.__pydantic_serializer__.to_json
        return dict(loads(exact_json.dumps(self, write, exclude_unset=True, exclude=exclude)))
