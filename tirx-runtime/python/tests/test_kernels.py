"""Compiling kernels, and calling them with NumPy arrays on the simulator."""

import dataclasses
import enum
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tirx

FLOATS = [np.float16, np.float32, np.float64, ml_dtypes.bfloat16]
FLOATS += [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_type_parameter_follows_the_arrays(kernels, dtype):
    x, y = np.array([[1, 2], [-1, 0]], dtype), np.array([1, 2, 3, 4], dtype)
    kernels.saxpy(2, x, y)
    assert y.astype(np.float64).tolist() == [3, 6, 1, 4]


@pytest.mark.parametrize("target", ["sm_80", "sm_100a", "sm_120a", "sm_90a"])
@pytest.mark.parametrize("skip", [0, 1])
def test_a_pipelined_matmul_on_each_simulator_and_alignment(kernels, target, skip):
    tirx.simulate(target)
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(-3, 4, n + skip).astype(np.float16)[skip:]
        for n in (70 * 40, 40 * 72)
    )
    c = np.empty((70, 72), np.float32)
    kernels.matmul(70, 72, np.int64(40), a, b, c=c)
    assert (c == a.reshape(70, 40).astype(int) @ b.reshape(40, 72).astype(int)).all()


def test_a_kernel_for_another_target_gets_a_simulator_of_that(kernels):
    y = np.zeros(32, np.uint32)
    kernels.on_blackwell(y)
    assert (y == 100).all()


def test_keywords_take_values_that_are_not_listed(kernels):
    stream, y = np.array([0b10_001_111, 0b1110], np.uint8), np.zeros(4, np.float32)
    kernels.unpack(stream, y, W="u3", COUNT=4)
    assert y.tolist() == [7, 1, 2, 7]
    kernels.unpack(stream, y, COUNT=3)
    assert y.tolist() == [15, 8, 14, 7]
    kernels.saxpy(1, y.copy(), y, BLOCK=32, T=np.float32)
    assert y.tolist() == [30, 16, 28, 14]
    with pytest.raises(tirx.LaunchError, match="pass it as a keyword: `COUNT=8`"):
        kernels.unpack(stream, y)


def test_none_is_an_absent_slice_or_scalar(kernels):
    rows, table, y = np.array([1, 0], np.uint32), floats(5, 7), floats(0, 0)
    kernels.lookup_rows(rows, table, None, None, y)
    assert y.tolist() == [7, 5]
    kernels.lookup_rows(rows, table, 0.5, floats(2, 3), y)
    assert y.tolist() == [14.5, 15.5]


def test_lists_of_arrays(kernels):
    x, ys = np.arange(40, dtype=np.int32), [np.ones(n, np.int32) for n in (40, 0, 3)]
    kernels.add_lists((x, x, x[5:]), ys)
    assert [y.tolist() for y in ys] == [list(range(1, 41)), [], [6, 7, 8]]
    kernels.add_lists([], [])


@dataclasses.dataclass
class Ramp:
    start: float
    step: float


class Fill(enum.Enum):
    Zero = 7


JOB = {"range": (1, 3), "weights": [2, -1], "fill": "Zero", "last": None, "big": 0}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"fill": Ramp(10, 1)}, [9, -11, 24, 9]),
        ({"fill": {"Ramp": {"start": 10, "step": 1}}}, [9, -11, 24, 9]),
        ({"fill": {"Constant": 3}, "last": {"Constant": [4]}}, [9, -3, 6, 4]),
        ({"last": Fill.Zero, "big": -5 << 70}, [9, -5, -5, 0]),
    ],
)
def test_structs_are_dicts_or_dataclasses(kernels, changes, expected):
    job = JOB | changes
    for value in (job, dataclasses.make_dataclass("Job", job)(**job)):
        y = np.full(4, 9.0)
        kernels.fill(value, y)
        assert y.tolist() == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [1]}, "`job.weights` has no item `1`"),
        ({"weights": [1, 2, 3]}, "has 3 items, and takes 2"),
        ({"weights": [1, 200]}, r"`job.weights\[1\]` is 200, which does not fit `i8`"),
        ({"range": (0.5, 1)}, "`job.range.0` must be an `int`"),
        ({"fill": "Random"}, "none of the variants Zero, Constant, Ramp"),
        ({"big": 1 << 128}, "`job.big"),
        ({"extra": 1}, "`job` has 6 items"),
    ],
)
def test_a_wrong_field_is_named(kernels, changes, message):
    with pytest.raises(tirx.LaunchError, match=message):
        kernels.fill(JOB | changes, np.zeros(4))


def test_slices_of_structs_and_listed_types(kernels):
    particles = np.array([(2, 0), (-8, 4)], [("at", "f4"), ("hits", "u4")])
    kernels.bounce(particles, B="Soft")
    assert particles.tolist() == [(-1, 1), (4, 5)]
    with pytest.raises(tirx.LaunchError, match="each `Particle` takes 8"):
        kernels.bounce(floats(1, 2, 3), B="Hard")
    with pytest.raises(tirx.LaunchError, match="is not listed in `with`"):
        kernels.bounce(particles, B="Sticky")


def test_wrong_arguments_are_launch_errors_and_change_nothing(kernels):
    x, y, frozen = floats(1, 2, 3, 4), floats(5, 6, 7, 8), floats(1, 2, 3, 4)
    frozen.flags.writeable = False
    for args, keywords, message in [
        ((1, x, y.astype(np.float64)), {}, "`y` has the dtype float64"),
        ((1, x, y[::2]), {}, "`y` must be contiguous"),
        ((1, x[::-1], y), {}, "`x` has a negative stride"),
        ((1, x, frozen), {}, "`y` is read-only"),
        ((1, y[1:], y[:3]), {}, "`y` is `&mut`, and overlaps `x`"),
        ((1, x[:2], y), {}, "reaches past the 2 elements of `x`"),
        ((1, [1, 2, 3, 4], y), {}, "`x` must be a tensor, not `list`"),
        ((1, None, y), {}, "`x` must be a tensor"),
        ((1, x.astype(np.complex64), y), {}, "a dtype that kernels lack"),
        ((1, x.astype(">f4"), y), {}, "cannot be passed by DLPack"),
        (("1", x, y), {}, "`a` must be a number"),
        ((1, x), {}, r"takes the 3 arguments \(a, x, y\)"),
        ((1, x, y, y), {}, "takes the 3 arguments"),
        ((1, x, y), {"x": x}, "`x` is no keyword"),
        ((1, x, y), {"BLOCK": -1}, "does not fit `usize`"),
    ]:
        with pytest.raises(tirx.LaunchError, match=message):
            kernels.saxpy(*args, **keywords)
    kernels.saxpy(1, frozen, y)
    assert y.tolist() == [6, 8, 10, 12]


def test_failed_checks_and_races_are_faults_with_their_lines(kernels):
    with pytest.raises(tirx.KernelFault, match=r"kernels.rs:\d+: index out of range"):
        kernels.lookup_rows(
            np.array([2], np.uint32), floats(1, 2), None, None, floats(0)
        )
    with pytest.raises(tirx.KernelFault, match="race|races"):
        kernels.race(np.zeros(1, np.uint32))
    kernels.saxpy(1, floats(1), floats(2))


def test_compile_errors_underline_their_tokens(kernels, tmp_path):
    source = "#[kernel(grid = [1])]\nfn k(y: &mut [f32]) {\n    y[0] = oops;\n}\n"
    saved = tmp_path / "saved.rs"
    saved.write_bytes(("\ufeff" + source.replace("\n", "\r\n")).encode())
    for read in (lambda: tirx.compile(source), lambda: tirx.load(saved)):
        with pytest.raises(tirx.CompileError) as caught:
            read()
        assert (caught.value.line, caught.value.column) == (3, 12)
        assert "3 |     y[0] = oops;\n  |            ^^^^" in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).line == 3

    with pytest.raises(tirx.CompileError, match="that is too many") as caught:
        kernels.unpack.ptx(COUNT=1000)
    lines = Path(caught.value.file).read_text().splitlines()
    assert "that is too many" in lines[caught.value.line - 1]
    saved.write_text(source, encoding="utf-16")
    with pytest.raises(tirx.CompileError, match="UTF-8"):
        tirx.load(saved)
    with pytest.raises(tirx.CompileError):
        tirx.compile("#[kernel(grid = [1])] fn k() { " + "(" * 100_000)


def test_a_kernel_describes_itself(kernels):
    assert kernels["saxpy"].doc == "`y += a x`." and kernels.saxpy in kernels
    assert repr(kernels.saxpy) == "<kernel saxpy(a: f32, x: &[T], y: &mut [T])>"
    assert "wgmma" in kernels.matmul.ptx() and "mma.sync" in kernels.matmul.ptx("sm_80")
    assert "by wgmma" in kernels.matmul.report("sm_90a", T="bf16")
    with pytest.raises(AttributeError, match="no kernel `saxpi`"):
        _ = kernels.saxpi


def test_tune_and_time_estimate_and_leave_the_arrays_alone(kernels, tmp_path):
    x, y = np.ones(1 << 22, np.float32), np.ones(1 << 22, np.float32)
    tuning = kernels.saxpy.tune(2, x, y)
    # Blocks of 16 elements keep too few bytes in flight.
    assert tuning.is_estimate and tuning.best == {"BLOCK": 1024}
    timing = kernels.saxpy.time(2, x, y, **tuning.best)
    # An H100 moves at most 3.35 TB/s.
    assert timing.is_estimate and x.nbytes * 2 / 3.35e12 < timing.seconds < 1e-4
    timing.write_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (y == 1).all()


def test_other_threads_run_during_a_launch(kernels):
    x, y = np.ones(1 << 19, np.float32), np.zeros(1 << 19, np.float32)
    # The thread then gives up the GIL only of its own accord.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        kernels.saxpy(0, x[:1], y[:1], BLOCK=1024)
        worker = threading.Thread(
            target=kernels.saxpy, args=(1, x, y), kwargs={"BLOCK": 1024}
        )
        worker.start()
        seen = y[-1]
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert (seen, y[-1]) == (0, 1)


def test_the_package_imports_no_other():
    code = "import sys, tirx; assert not {'numpy', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
