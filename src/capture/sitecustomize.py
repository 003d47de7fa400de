"""Has wgpu-py keep WGSL in its SPIR-V, where gpumem's Vulkan layer finds it. Python runs this as it starts."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

EXTRAS = "wgpu.backends.wgpu_native.extras"


def add_debug_flag(extras: Any) -> None:
    """Wraps both ways in which wgpu-py makes its one instance: with the program's extras, and without."""
    helpers: Any = sys.modules["wgpu.backends.wgpu_native._helpers"]
    api: Any = sys.modules["wgpu.backends.wgpu_native._api"]
    get_instance = helpers.get_wgpu_instance

    def get_debug_instance(extras_given: Any = None, **named: Any) -> Any:
        given = named.get("extras", extras_given)
        if given is not None:
            given.flags |= extras.native_flags["InstanceFlag.Debug"]
            return get_instance(given)
        if helpers._the_instance is None:
            # GL would need a display to take the flag.
            extras.set_instance_extras(backends=["Vulkan"], flags=["Debug"])
        return get_instance()

    if hasattr(extras, "set_instance_extras"):
        for module in (helpers, api, extras):
            module.get_wgpu_instance = get_debug_instance


class ExtrasFinder:
    """Waits for the program to import wgpu-py, so that other programs pay nothing."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != EXTRAS:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                add_debug_flag(module)

            loader.exec_module = execute_and_wrap
        return spec


def run_hidden_sitecustomize() -> None:
    """This file comes first on the path, and so hides any other of its name."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = own


sys.meta_path.insert(0, ExtrasFinder())
run_hidden_sitecustomize()
