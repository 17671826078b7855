"""The writes of a call, and the refusal of targets that cannot take them."""

from typing import Any, NoReturn

import numpy as np

from rowscale._kernels.write_queue import WriteQueue


class Writes(WriteQueue):
    __slots__ = ()

    def refuse(self, name: str, what: str, way_out: str = "") -> NoReturn:
        raise TypeError(
            f"{name} is {what}, which cannot be written to in place or through out; drop "
            f"{'inplace=True' if self.inplace else 'out='} and use the result{way_out}"
        )

    def check_target(
        self, name: str, target: Any, *, kind: Any, shape: tuple[int, ...], dtype: Any
    ) -> None:
        """Refuse a target that is no `kind`, or cannot hold the result."""
        label = self.target_name(name)
        if not isinstance(target, kind):
            if self.inplace:
                self.refuse(name, f"a {type(target).__name__}", ", or pass an array")
            raise TypeError(
                f"{label} must be an array like {name}, not {type(target).__name__}"
            )
        if target.shape != shape:
            raise ValueError(
                f"{label} has shape {tuple(target.shape)}, but the result has shape {shape}"
            )
        if target.dtype != dtype:
            raise TypeError(
                f"{name} has dtype {target.dtype}, which cannot hold the result in place; "
                "convert it to a float dtype, or use inplace=False"
                if self.inplace
                else f"{label} has dtype {target.dtype}, but the result has dtype {dtype}; "
                f"make it with scale_rows({name}, 1)"
            )
        if type(target).__module__.startswith("anndata.") and _is_temporary(target):
            raise ValueError(
                f"{label} is a temporary that an AnnData view made, so writing to it would "
                "not change the AnnData; take it from adata.copy()"
            )


def _is_temporary(view: Any) -> bool:
    """Only a slice of a larger dense array is a window on the AnnData's own values."""
    if not hasattr(view, "__array_interface__"):
        return True
    while type(view.base) is type(view):
        view = view.base
    owner = view
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner is not view and 0 < owner.nbytes <= view.nbytes
