"""Checks nnkit's results against ONNX Runtime's or LiteRT's, compiled and interpreted. Exits with 1 on any miss.

Errors are relative 2-norms. Rounding makes a quantised model chaotic, so it is judged by its distance from the float
model, beside ONNX Runtime's own. A quantised TFLite model must be as near to LiteRT's reference kernels or to its
default ones as they are to each other. The shares say how much of the plan ran on the first backend that is listed.
"""

import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import loky
from PIL import Image, ImageOps

import nnkit
from benchmarks import command
from benchmarks.error import relative_error
from benchmarks.models import GROUPS, WORKLOADS, Arrays, Workload, select
from benchmarks.models.feeds import normalise
from benchmarks.runtimes import start_litert, start_onnxruntime

SUITE_BATCHES = (1, 3)
SUITE_STEP_SHARE = 0.95
WIDE_MULTIPLY_ADD_SHARE = 0.98
QUANTISED_SLACK = 1.25  # times ONNX Runtime's distance from the float model
TFLITE_TOLERANCE = 1e-4
RUNS = 3  # a shape may be planned only once it recurs, and a reused arena holds the last run's values

CAT_PHOTO = Path(__file__).parents[2] / "shared" / "images" / "chelsea.png"
CATS = {281: "tabby cat", 282: "tiger cat", 283: "Persian cat", 284: "Siamese cat", 285: "Egyptian cat"}

Options = Mapping[str, object]


def reference(workload: Workload, feeds: Arrays) -> tuple[list[Arrays], float]:
    """The outputs that count as right, and the error allowed."""
    if workload.suffix == ".tflite":
        both = [start_litert(workload, 1, reference=reference).run(feeds) for reference in (True, False)]
        return both, max(relative_error(*both), TFLITE_TOLERANCE)

    def outputs(of: Workload) -> Arrays:
        return of.perform(start_onnxruntime(of, loky.cpu_count()).run, feeds)

    if not workload.float_model:
        return [outputs(workload)], workload.tolerance
    exact = outputs(workload.float_model)
    return [exact], QUANTISED_SLACK * relative_error(outputs(workload), exact)


def error_of(session: nnkit.Session, workload: Workload, feeds: Arrays, expected: list[Arrays]) -> float:
    session.reset_state()
    actual = workload.perform(session.run, feeds)
    return min(relative_error(actual, right) for right in expected)


def check(workload: Workload, batch: int, options: Options, first: str) -> tuple[bool, Counter[str]]:
    """Print one row. Return whether it passed, and the plan's multiply-adds on each backend."""
    feeds = workload.feeds(batch)
    expected, limit = reference(workload, feeds)
    passed, cells = True, []
    steps: Counter[str] = Counter()
    work: Counter[str] = Counter()
    for settings, runs in ((options, RUNS), ({**options, "disable_compile": True}, 1)):
        try:
            session = nnkit.compile(workload.path, **settings)
            worst = max(error_of(session, workload, feeds, expected) for _ in range(runs))
            cells.append(f"{worst:.1e}")
            passed &= worst <= limit
            for step in session.plan.steps if settings is options else ():
                steps[step.backend] += 1
                work[step.backend] += step.multiply_adds
        except Exception as error:
            cells.append(command.failure(error))
            passed = False
    if workload in GROUPS["suite"]:
        passed &= steps[first] >= SUITE_STEP_SHARE * steps.total()
    command.print_row(
        workload.name,
        workload.label(batch),
        *cells,
        f"{limit:.1e}",
        f"{steps[first]} of {steps.total()}",
        f"{work[first] / work.total():.1%}" if work.total() else "-",
        verdict(passed),
    )
    return passed, work


def sees_a_cat(photo: Path, options: Options) -> bool:
    with Image.open(photo) as picture:
        image = normalise(ImageOps.fit(picture, (224, 224)))[None]
    best = int(nnkit.compile(WORKLOADS["resnet50"].path, **options).run(image)["logits"].argmax())
    print(f"\nResNet-50 calls {photo.name}: {CATS.get(best, f'class {best}')}, {verdict(best in CATS)}.")
    return best in CATS


def verdict(passed: bool) -> str:
    return "ok" if passed else "**MISS**"


def main() -> int:
    parser = command.parser(__doc__)
    parser.add_argument("--batch", type=command.positive, help="in place of each model's own, or the suite's 1 and 3")
    parser.add_argument("--cat", type=Path, default=CAT_PHOTO, metavar="PHOTO", help="a cat for ResNet-50 to name")
    args = parser.parse_args()
    options = dict(args.option)
    first = nnkit.Config(**options).backends[0]
    workloads = select(args.models)
    for workload in workloads:
        workload.build()

    print(command.versions("nnkit", "numba", "onnxruntime"))
    command.print_header(
        "model", "batch×size", "compiled", "interpreted", "limit", f"steps on {first}", "multiply-adds", "verdict"
    )
    results = []
    wide_work: Counter[str] = Counter()
    for workload in workloads:
        usual = SUITE_BATCHES if workload in GROUPS["suite"] else (workload.batch,)
        for batch in (args.batch,) if args.batch else usual:
            passed, work = check(workload, batch, options, first)
            results.append(passed)
            if workload in GROUPS["wide"]:
                wide_work += work
    if wide_work:
        share = wide_work[first] / wide_work.total()
        results.append(share >= WIDE_MULTIPLY_ADD_SHARE)
        print(f"\n{share:.2%} of the wide set's multiply-adds ran on {first}, {verdict(results[-1])}.")
    if WORKLOADS["resnet50"] in workloads:
        if args.cat == CAT_PHOTO and not CAT_PHOTO.exists():
            print("\nResNet-50 was shown no cat: give it one with --cat PHOTO.")
        else:
            results.append(sees_a_cat(args.cat, options))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
