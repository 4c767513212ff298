"""The table of options, and `Config`, which holds a value for each.

The `NNKIT_<NAME>` environment variables, the command-line flags, the workbench's controls and the options page all
come from `OPTIONS`.
"""

import difflib
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import platformdirs

from nnkit import config_file
from nnkit.display import Shown
from nnkit.errors import ConfigError, suggest

Kind = Literal["flag", "count", "choice", "node_choice", "names", "pins", "text", "path"]
Origin = Literal["default", "environment", "file", "argument"]


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    default: Any
    """The value, or a function that finds it on this machine."""
    help: str
    choices: tuple[str, ...] = ()

    @property
    def variable(self) -> str:
        return f"NNKIT_{self.name.upper()}"

    def parse(self, value: object) -> Any:
        """The option's value from a Python object or from typed text. Raises `ValueError` with the cause."""
        return _PARSERS[self.kind](self, _unquoted(value) if isinstance(value, str) else value)


def usable_cores() -> int:
    """The cores that affinity and the cgroup quota leave to this process."""
    import loky  # slow to import, and `import nnkit` should not pay for it

    return int(loky.cpu_count())


def _user_cache() -> Path:
    return platformdirs.user_cache_path("nnkit")


# fmt: off
OPTIONS: Mapping[str, Option] = MappingProxyType({option.name: option for option in [
    Option("backends", "names", ("numba", "numpy"),
           "Backends in order of preference. Nothing unlisted is started or used."),
    Option("op_backends", "pins", MappingProxyType({}),
           "Pins: a source node's name or an op type, and the backend that must run it."),
    Option("strict", "flag", False,
           "A listed backend that cannot start is an error, not a warning."),
    Option("disable_compile", "flag", False,
           "The interpreter runs the model as written, on numpy."),
    Option("disabled_passes", "names", (),
           "Compiler passes to leave out."),
    Option("scheduler", "choice", "preference",
           "A node goes to the first backend that takes it, or to the one that measured times favour.",
           ("preference", "measured")),
    Option("executor", "choice", "linear",
           "Steps run in the plan's order, or once their inputs are ready, or on several backends at the same time.",
           ("linear", "dataflow", "parallel")),
    Option("memory_planner", "choice", "interference",
           "How tensors are packed into the arena.", ("interference", "first_fit", "bump")),
    Option("precision", "node_choice", "float32",
           "Arithmetic of float32 convolutions and matrix products: one value, or one per source node.",
           ("float32", "bfloat16", "float16", "int16")),
    Option("algorithm", "node_choice", "auto",
           "How convolutions are computed: one value, or one per source node.", ("auto", "direct", "winograd")),
    Option("threads", "count", usable_cores,
           "Threads for a run. The default honours affinity and the cgroup quota."),
    Option("cpu_target", "choice", "auto",
           "Vector instructions of the CPU kernels. The default is the widest that this CPU has.",
           ("auto", "avx512", "avx2", "simd128")),
    Option("opencl_device", "text", None,
           "Part of the name of the OpenCL device, or of its platform. The default is the best GPU, else any device."),
    Option("opencl_tuning", "flag", False,
           "Time several tile sizes for each OpenCL product, once, and keep the best in the cache."),
    Option("graph_dot_dump", "path", None,
           "A folder that receives the graph after each compiler pass, as DOT."),
    Option("trace_file", "path", None,
           "A file that receives a Chrome trace of the latest run. ui.perfetto.dev opens it."),
    Option("cache_dir", "path", _user_cache,
           "Where nnkit keeps all that it caches. Always safe to delete."),
]})
# fmt: on

REFERENCE_BACKEND = "numpy"
"""The backend whose evaluation the interpreter shares."""


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _flag(option: Option, value: object) -> bool:
    word = str(value).lower()
    if word not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
        raise ValueError(f"{value!r} is neither true nor false. {suggest(word, ['true', 'false', 'on', 'off'])}")
    return word in ("true", "on", "yes", "1")


def _count(option: Option, value: Any) -> int:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except TypeError, ValueError:
        number = 0
    if number < 1 or isinstance(value, bool):
        raise ValueError(f"{value!r} is not a whole number of 1 or more.")
    return number


def _choice(option: Option, value: object) -> str:
    word = str(value).strip().lower()
    if word not in option.choices:
        raise ValueError(f'"{value}" is unknown. {suggest(word, option.choices)}')
    return word


def _names(option: Option, value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = re.findall(r"""[^\s,;\[\]()'"]+""", value)
    items = list(value) if isinstance(value, Iterable) else [value]
    names = [item.strip() for item in items if isinstance(item, str)]
    if len(names) < len(items):
        raise ValueError(f"{value!r} is not a list of names.")
    return tuple(dict.fromkeys(names))


def _pins(option: Option, value: object) -> Mapping[str, str]:
    if isinstance(value, str):
        pairs = [item.rpartition("=") for item in re.split("[,;]", value) if item.strip()]
        if not all(key.strip() for key, _, _ in pairs):
            raise ValueError(f'"{value}" is not a list of the form name=value,name=value.')
        value = {_unquoted(key): _unquoted(item) for key, _, item in pairs}
    if not isinstance(value, Mapping) or not all(isinstance(x, str) for pair in value.items() for x in pair):
        raise ValueError(f"{value!r} is not a dict from names to names.")
    return MappingProxyType(dict(value))


def _node_choice(option: Option, value: object) -> str | Mapping[str, str]:
    if isinstance(value, Mapping) or (isinstance(value, str) and "=" in value):
        return MappingProxyType({key: _choice(option, item) for key, item in _pins(option, value).items()})
    return _choice(option, value)


def _text(option: Option, value: object) -> str:
    return str(value)


def _path(option: Option, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(f"{value!r} is not a path.")
    return Path(value).expanduser().absolute()


_PARSERS: Mapping[Kind, Callable[[Option, Any], Any]] = {
    "flag": _flag,
    "count": _count,
    "choice": _choice,
    "node_choice": _node_choice,
    "names": _names,
    "pins": _pins,
    "text": _text,
    "path": _path,
}


def _resolve(option: Option, argument: object) -> tuple[Any, Origin]:
    """An argument beats the environment, which beats the default. `None` and an empty variable say nothing."""
    try:
        if argument is not None:
            return option.parse(argument), "argument"
        if text := os.environ.get(option.variable, "").strip():
            return option.parse(text), "environment"
    except ValueError as error:
        where = f"option {option.name}" if argument is not None else f"environment variable {option.variable}"
        raise ConfigError(f"{where}: {error}") from None
    return option.default() if callable(option.default) else option.default, "default"


def _check_names(arguments: Iterable[str]) -> None:
    for name in arguments:
        if name not in OPTIONS:
            raise ConfigError(f'there is no option "{name}". {suggest(name, OPTIONS)}')
    for variable in os.environ:
        name = variable.removeprefix("NNKIT_").lower()
        # Only a near miss is a typing error: users' own scripts may share the prefix.
        if variable.startswith("NNKIT_") and name not in OPTIONS:
            for nearest in difflib.get_close_matches(name, OPTIONS, n=1, cutoff=0.75):
                raise ConfigError(f'{variable} names no option. Did you mean "{OPTIONS[nearest].variable}"?')


class Config(Shown):
    """A frozen value for every option, read as an attribute: `Config(threads=2).threads`."""

    _values: dict[str, Any]
    _origins: dict[str, Origin]

    def __init__(self, /, **options: Any) -> None:
        _check_names(options)
        resolved = {name: _resolve(option, options.get(name)) for name, option in OPTIONS.items()}
        vars(self).update(
            _values={name: value for name, (value, _) in resolved.items()},
            _origins={name: origin for name, (_, origin) in resolved.items()},
        )

    def origin(self, name: str) -> Origin:
        """Where the value of an option came from."""
        _check_names([name])
        return self._origins[name]

    def replace(self, **options: Any) -> Config:
        """A copy with these options changed. `None` puts one back to the environment's value or the default."""
        _check_names(options)
        copy = object.__new__(Config)
        vars(copy).update(_values=dict(self._values), _origins=dict(self._origins))
        for name, argument in options.items():
            copy._values[name], copy._origins[name] = _resolve(OPTIONS[name], argument)
        return copy

    def changed(self) -> dict[str, Any]:
        """The options that an argument, a file or the environment set, as plain Python values."""
        return {name: _plain(value) for name, value in self if self._origins[name] != "default"}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the options that were set as TOML. The others take their defaults on the machine that loads it."""
        config_file.write(path, self.changed())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Config:
        """The options in a TOML file, which beat the environment. A relative path in it starts at the file."""
        file = Path(path).expanduser().absolute()
        try:
            options = config_file.read(file)
            for name, value in options.items():
                if name in OPTIONS and OPTIONS[name].kind == "path" and isinstance(value, str) and value:
                    options[name] = file.parent / os.path.expanduser(value)
            return _restore(options, dict.fromkeys(options, "file"))
        except ConfigError as error:
            raise ConfigError(f'cannot load "{path}": {error}') from error.__cause__

    def __reduce__(self) -> tuple[Any, ...]:
        """Defaults stay behind, since the cores and folders of another machine are its own."""
        changed = self.changed()
        return _restore, (changed, {name: self._origins[name] for name in changed})

    def __getattr__(self, name: str) -> Any:
        if name not in OPTIONS:
            raise AttributeError(f'there is no option "{name}". {suggest(name, OPTIONS)}')
        return self._values[name]

    def __setattr__(self, name: str, value: object) -> None:
        raise _FrozenError(f"a Config is frozen; use config.replace({name}=...)")

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._values.items())

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *OPTIONS]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._values == other._values

    def __hash__(self) -> int:
        return hash(tuple(frozenset(value.items()) if isinstance(value, Mapping) else value for _, value in self))

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in self.changed().items())})"


def _restore(options: Mapping[str, Any], origins: Mapping[str, Origin]) -> Config:
    config = Config(**options)
    config._origins.update(origins)
    return config


class _FrozenError(ConfigError, AttributeError):
    pass


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Path) else value
