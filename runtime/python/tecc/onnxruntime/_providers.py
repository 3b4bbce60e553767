"""ONNX Runtime's execution providers, as tecc's targets."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tecc._gpus import architecture_of
from tecc.onnxruntime import _errors

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if architecture_of(0) else [CPU]


def get_device() -> str:
    return "GPU" if architecture_of(0) else "CPU"


def _pairs(providers: Providers, options: ProviderOptions) -> list[Any]:
    if providers is None:
        return []
    if not isinstance(providers, Sequence):
        raise ValueError("the providers must be a sequence")
    if isinstance(providers, str):
        providers = [providers]
    if options is None:
        return [(each, {}) if isinstance(each, str) else each for each in providers]
    if len(options) != len(providers):
        raise ValueError("there must be as many provider_options as providers")
    return list(zip(providers, options, strict=True))


def usable_providers(providers: Providers, options: ProviderOptions) -> dict[str, dict[str, str]]:
    """In the order to try them, with their options. The CPU is always among them."""
    usable: dict[str, dict[str, str]] = {}
    for pair in _pairs(providers, options):
        match pair:
            case (str(name), Mapping() as given) if (
                name == CPU or name in get_available_providers()
            ):
                usable.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case (str(name), Mapping()):
                warnings.warn(f"tecc has no {name} here, and goes on to the next", stacklevel=4)
            case _:
                raise ValueError("a provider is a name, or a name with a dict of options")
    if usable.get(CUDA, {}).get("user_compute_stream", "0") != "0":
        raise _errors.NotImplemented("tecc's sessions take no user_compute_stream")
    usable.setdefault(CPU, {})
    return usable
