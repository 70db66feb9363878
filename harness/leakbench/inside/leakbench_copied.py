"""The workload behind `leakbench.check`: a function that the caller has pickled."""

from __future__ import annotations

import os
import pickle
import sys
from types import ModuleType


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, module: tuple[str, str]) -> dict[str, object]:
        names = vars(sys.modules.setdefault("_checked", ModuleType(module[0])))
        names["__file__"] = module[1]
        return names


with open(os.environ["LEAKBENCH_FUNCTION"], "rb") as _file:
    copied = _Unpickler(_file).load()
# So that a census also starts from what a closure or a method keeps.
vars(sys.modules.setdefault("_checked", ModuleType("checked"))).setdefault("function", copied)
