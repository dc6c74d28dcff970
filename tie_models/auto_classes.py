"""Lets transformers' Auto classes load a run's stages.

`import tie_models` must not load torch, so the Auto classes are given stand-ins, at the moment when they are imported
themselves. A stand-in imports the real class when a checkpoint first calls for it.
"""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_MODELS = {
    "tie-detector": "tie_models.modeling.detector:Detector",
    "tie-region-detector": "tie_models.modeling.regions:RegionDetector",
    "tie-mdetr": "tie_models.modeling.mdetr:Mdetr",
    "tie-vltvg": "tie_models.modeling.vltvg:Vltvg",
}
_VILTS = (
    "transformers:ViltForMaskedLM",
    "tie_models.modeling.cloze:ObjectVilt",
    "tie_models.modeling.cloze:PatchVilt",
)


def _register_model(model_type: str) -> Any:
    """Put the real classes in the stand-in's place, and return the config's."""
    from transformers import AutoConfig, AutoModel

    model_class = resolve_name(_MODELS[model_type])
    AutoConfig.register(model_type, model_class.config_class, exist_ok=True)
    AutoModel.register(model_class.config_class, model_class, exist_ok=True)
    return model_class.config_class


def _config_stand_in(model_type: str) -> type:
    class StandIn:
        def __new__(cls, *arguments: Any, **options: Any) -> Any:
            return _register_model(model_type)(*arguments, **options)

        @staticmethod
        def from_dict(*arguments: Any, **options: Any) -> Any:
            return _register_model(model_type).from_dict(*arguments, **options)

    return StandIn


class _ModelStandIn:
    def __init__(self, path: str) -> None:
        self._path, self.__name__ = path, path.partition(":")[2]

    def __getattr__(self, name: str) -> Any:
        return getattr(resolve_name(self._path), name)


def _register_configs(module: ModuleType) -> None:
    for model_type in _MODELS:
        module.AutoConfig.register(model_type, _config_stand_in(model_type), exist_ok=True)


def _register_vilts(module: ModuleType) -> None:
    """The cloze model has ViLT's own config. Of several classes, transformers takes the one that a checkpoint names."""
    from transformers.models.vilt.configuration_vilt import ViltConfig

    module.AutoModelForMaskedLM.register(ViltConfig, tuple(map(_ModelStandIn, _VILTS)), exist_ok=True)


_AFTER_IMPORT = {
    "transformers.models.auto.configuration_auto": _register_configs,
    "transformers.models.auto.modeling_auto": _register_vilts,
}


class _AutoFinder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _AFTER_IMPORT[name](module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_when_imported() -> None:
    for name, register in _AFTER_IMPORT.items():
        if name in sys.modules:
            register(sys.modules[name])
    sys.meta_path.insert(0, _AutoFinder())
