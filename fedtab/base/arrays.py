"""Names for arrays. In a message or a checkpoint, a field of such a type is a part of its own."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core.core_schema import with_info_plain_validator_function


class _Part:
    """Has pydantic fetch the value with the function that the codec gives as the context."""

    @staticmethod
    def __get_pydantic_core_schema__(kind: Any, _: Any) -> Any:
        return with_info_plain_validator_function(lambda value, info: info.context(value, kind))


Array = Annotated[NDArray[Any], _Part]
Floats = Annotated[NDArray[np.float32], _Part]
Doubles = Annotated[NDArray[np.float64], _Part]
Blob = Annotated[bytes, _Part]
