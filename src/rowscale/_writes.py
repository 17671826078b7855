"""The writes of a call, and the refusal of targets that cannot take them."""

from functools import reduce
from operator import getitem
from typing import Any, NoReturn

import numpy as np

from rowscale._kernels.write_queue import WriteQueue


class Writes(WriteQueue):
    tracked: tuple[Any, ...] = ()  # tensors whose writes autograd records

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
    """Whether asking the AnnData view again gives other memory. No public API tells."""
    reference, root = getattr(view, "_view_args", None), view
    if reference is None or not isinstance(view, np.ndarray):
        return reference is not None
    while type(root.base) is type(view):
        root = root.base
    adata, attribute, keys = reference
    is_derived = root.base is None  # such as the result of astype()
    again = reduce(getitem, keys, getattr(adata, attribute))
    return not (is_derived or view.size == 0 or np.may_share_memory(view, again))
