"""nnkit and its peers behind one interface, each set up for its best float32 latency."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import onnx
import onnxruntime

import nnkit
from benchmarks.models import Arrays, Run, Workload


@dataclass(frozen=True)
class Runtime:
    call: Callable[[Arrays], object]
    """The runtime's own fastest call, with nothing round it: a wrapper would show in a run of microseconds."""
    run: Run
    """The same call, returning outputs by name."""

    def job(self, workload: Workload, feeds: Arrays) -> Callable[[], object]:
        return partial(workload.loop, self.run, feeds) if workload.loop else partial(self.call, feeds)


def start_nnkit(workload: Workload, options: Mapping[str, object]) -> Runtime:
    session = nnkit.compile(workload.path, **options)
    return Runtime(session.run, session.run)


def start_onnxruntime(workload: Workload, threads: int, fixed: Arrays | None = None) -> Runtime:
    """`fixed` promises that every feed will have these shapes, which lets a runtime fold its shape arithmetic."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if fixed:
        for declared in onnx.load(workload.path).graph.input:
            for axis, length in zip(declared.type.tensor_type.shape.dim, fixed[declared.name].shape):
                if axis.dim_param:
                    options.add_free_dimension_override_by_name(axis.dim_param, length)
    session = onnxruntime.InferenceSession(workload.path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    call = partial(session.run, names)
    return Runtime(call, lambda feeds: dict(zip(names, call(feeds))))


def start_openvino(workload: Workload, threads: int, fixed: Arrays | None = None, precision: str = "f32") -> Runtime:
    import openvino

    core = openvino.Core()
    model = core.read_model(workload.path)
    if fixed:
        model.reshape({name: list(array.shape) for name, array in fixed.items()})
    # Without the precision hint, OpenVINO computes in bfloat16 wherever the CPU has it.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    # A loop feeds outputs back in, so they cannot be views of buffers that the next run writes.
    call = partial(request.infer, share_inputs=True, share_outputs=workload.loop is None)
    return Runtime(call, lambda feeds: {name: array for port, array in call(feeds).items() for name in port.names})


def start_litert(workload: Workload, threads: int, *, reference: bool = False) -> Runtime:
    """With its default kernels, which are XNNPACK's wherever it has them, or with its reference ones."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(workload.path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs, outputs = (
        {detail["name"]: detail["index"] for detail in details}
        for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def run(feeds: Arrays) -> Arrays:
        for name, index in inputs.items():
            interpreter.set_tensor(index, feeds[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return Runtime(run, run)
