"""Finds case files, and reads them into cases, warnings and faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from onnx_wgpu.bench.cases import expression, operators, text
from onnx_wgpu.bench.cases.binding import bind
from onnx_wgpu.bench.cases.case import Case, located
from onnx_wgpu.bench.cases.operators import Operator
from onnx_wgpu.bench.cases.schema import CaseSpec, FileSpec
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.operators.registry import find_plugin

Model = TypeVar("Model", bound=BaseModel)
_SUFFIXES = (".json", ".json5", ".jsonc", ".txt", ".md")
_WORKGROUP_SIZE = "WORKGROUP_SIZE"


@dataclass(frozen=True)
class Selection:
    """Which cases to keep. `op` also names the operator of a file that does not."""

    op: str | None = None
    preset: str | None = None
    primary: bool = False
    match: str | None = None
    sample: int | None = None

    def keeps(self, case: Case) -> bool:
        return (
            (self.preset is None or self.preset.lower() == case.preset)
            and (case.primary or not self.primary)
            and (self.match or "") in case.name
        )


@dataclass
class Reading:
    """A fault is a file or case that could not be read. The other cases still run."""

    selection: Selection = Selection()
    cases: list[Case] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    #: Names in a `tunableSpace` that belong to other shaders.
    foreign_tunables: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._asked = operators.named(self.selection.op) if self.selection.op else None

    def selected(self) -> list[Case]:
        """The cases, thinned evenly to the selection's sample."""
        total = len(self.cases)
        count = min(total, self.selection.sample or total)
        return [self.cases[i * total // count] for i in range(count)]

    def add_path(self, path: Path, *, tests: bool) -> None:
        """A file, or the case files under a folder: `test.json` too if `tests`."""
        files = case_files(path, tests=tests)
        if not files:
            self.faults.append(f"{path}: no case files in this folder")
        for file in files:
            try:
                with located(str(file)):
                    self.add_document(text.read_json(file), str(file), file)
            except InvalidArgumentError as error:
                self.faults.append(str(error))

    def add_document(self, document: Any, source: str, path: Path | None = None) -> None:
        file = validated(FileSpec, document)
        with located("op"):
            operator = operators.named(file.op) if file.op else path and operators.on_path(path)
        operator = operator or self._asked
        if operator is None:
            raise InvalidArgumentError(
                'which operator is this for? Add an "op" key, or pass --op, as in --op ArgMin'
            )
        if self._asked not in (None, operator):
            return
        self.warnings += [f"{source}: {line}" for line in file.unknown_keys()]
        for position, raw in enumerate(file.cases, 1):
            name = raw.get("name") if isinstance(raw, dict) else None
            where = f"{source}: case {name[:100]!r}" if isinstance(name, str) else ""
            try:
                with located(where or f"{source}: case {position}"):
                    spec = validated(CaseSpec, raw)
                    self.warnings += [f"{where}: {line}" for line in spec.unknown_keys()]
                    self._add_case(spec, file, operator, source)
            except InvalidArgumentError as error:
                self.faults.append(str(error))

    def _add_case(self, spec: CaseSpec, file: FileSpec, operator: Operator, source: str) -> None:
        space = {**file.tunable_space, **spec.tunable_space}
        names = {*space, *spec.tunables}
        own = names if find_plugin(operator.name, operator.domain) else {_WORKGROUP_SIZE}
        forced = {n: _values("tunables", n, [x])[0] for n, x in spec.tunables.items() if n in own}
        if _WORKGROUP_SIZE in forced:
            forced["workgroup_size"] = forced[_WORKGROUP_SIZE]
        case = Case(
            operator.name,
            spec.name,
            source,
            operator.domain,
            preset=spec.preset and spec.preset.lower(),
            primary=spec.bench.primary,
            tunable_space={n: _values("tunableSpace", n, space[n]) for n in space if n in own},
            forced=forced,
        )
        if not self.selection.keeps(case):
            return
        self.foreign_tunables |= names - own
        if spec.skip_gpu:
            self.warnings.append(f"{source}: case {spec.name!r} is left out: it has skipGpu")
            return
        try:
            case = replace(bind(case, spec, file.fixture_arrays), metrics=_metrics(spec))
        except UnsupportedError as error:
            case = replace(case, unsupported=str(error))
        self.cases.append(case)


def validated(model: type[Model], raw: Any) -> Model:
    """The model, or an error of one line that names the first bad field."""
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"])
        reason = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            reason = "is missing"
        elif first["type"] == "model_type":
            reason = "should be a JSON object"
        raise InvalidArgumentError(f"{where}: {reason}" if where else reason) from None


def _values(key: str, name: str, values: Sequence[Any]) -> tuple[int, ...]:
    is_size = name == _WORKGROUP_SIZE
    if not all(type(value) is int and value >= is_size for value in values):
        wanted = "sizes are whole numbers above 0" if is_size else "values are whole numbers"
        raise InvalidArgumentError(f"{key}.{name}: {wanted}")
    return tuple(values)


def _metrics(spec: CaseSpec) -> dict[str, float]:
    shapes = {name: tensor.shape for name, tensor in {**spec.outputs, **spec.inputs}.items()}
    amounts: dict[str, float] = {}
    for position, metric in enumerate(spec.bench.metrics):
        with located(f"bench.metrics.{position}.value"):
            amount = expression.evaluate(
                metric.value, {**spec.vars, **spec.args}, shapes, spec.attrs
            )
        amounts.setdefault(metric.type, amount)
    return amounts


def case_files(path: Path, *, tests: bool) -> Sequence[Path]:
    """The file itself. In a folder, those named as case files are; failing those, all JSON."""
    if not path.is_dir():
        return [path]
    files = sorted(p for p in path.rglob("*") if p.suffix.lower() in _SUFFIXES and p.is_file())
    files = [p for p in files if tests or p.stem.lower() != "test"]
    named = [p for p in files if p.stem.lower() in ("bench", "test") or operators.in_file_name(p)]
    return named or [p for p in files if p.suffix.lower() == ".json"]
