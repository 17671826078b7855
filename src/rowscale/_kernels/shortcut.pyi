from typing import Any

def rescale_plain(
    X: Any, y: Any, weights: Any, inplace: bool, out: Any
) -> tuple[Any, Any, Any] | None: ...
