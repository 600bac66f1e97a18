#!/usr/bin/env python3
"""Packs the tests, examples and benchmarks for a GPU machine that has no Rust."""

import argparse
import json
import lzma
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
LIMIT_MIB = 50
# The other packages' tests need no GPU, and read the source tree.
TESTED = {ROOT / "tirx-runtime", ROOT / "tirx-runtime" / "kernels", ROOT / "examples"}
# These never use a GPU either.
HOST_ONLY_TESTS = {"trainium"}
PROGRAMS = {"tirx", "gpu-benchmark", "library-figures"}
MOCK_DRIVER = ROOT / "tirx-runtime" / "mock-cuda"
# The programs share much of their code, which only a large dictionary sees.
FILTER = {"id": lzma.FILTER_LZMA2, "preset": 2, "dict_size": 64 * 2**20}


def cargo(*arguments: str) -> list[Any]:
    """Runs Cargo, and returns the JSON messages that it prints."""
    command = ["cargo", *arguments, "--locked"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(f"error: cargo {arguments[0]} failed")
    return [json.loads(line) for line in done.stdout.splitlines()]


def place_of(manifest: str, target: Any) -> str | None:
    """Where a Cargo target goes in the pack, if it does."""
    package, name, kind = Path(manifest).parent, target["name"], target["kind"][0]
    if kind == "test" and package in TESTED and name not in HOST_ONLY_TESTS:
        return f"tests/{package.name}-{name}"
    if kind == "example" and package in TESTED:
        return f"examples/{name}"
    if kind == "bin" and name in PROGRAMS:
        return f"bin/{name}"
    return None


def build(profile: str, folder: Path, driver: Path | None) -> None:
    """Builds the programs into `folder`, and the mock driver into `driver`."""
    (metadata,) = cargo("metadata", "--no-deps", "--format-version=1")
    targets = [
        f"--{target['kind'][0]}={target['name']}"
        for package in metadata["packages"]
        for target in package["targets"]
        if place_of(package["manifest_path"], target)
    ]
    # The whole workspace has the features of `cargo test`, whose build is then reused.
    options = ["--workspace", "--lib", *targets, f"--profile={profile}"]
    for message in cargo("build", *options, "--message-format=json-render-diagnostics"):
        if message["reason"] != "compiler-artifact":
            continue
        manifest = message["manifest_path"]
        if place := place_of(manifest, message["target"]):
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            strip = ["strip", "-o", str(folder / place), message["executable"]]
            subprocess.run(strip, check=True)
        elif driver and Path(manifest).parent == MOCK_DRIVER:
            (library,) = (it for it in message["filenames"] if it.endswith(".so"))
            driver.mkdir()
            shutil.copy(library, driver / "libcuda.so")
            (driver / "libcuda.so.1").symlink_to("libcuda.so")


def reject_checkout_paths(folder: Path) -> None:
    """A test that holds a path into the checkout would fail on the GPU machine."""
    for program in sorted((folder / "tests").iterdir()):
        contents = program.read_bytes()
        if any(bytes(package) in contents for package in TESTED):
            sys.exit(
                f"error: {program.name} holds a path into {ROOT}, which the GPU machine "
                "lacks. Embed the file with include_str!, or if the test needs no GPU, "
                f"add it to HOST_ONLY_TESTS in {Path(__file__).name}"
            )


def extract_tensor(model: Path, name: str) -> bytes:
    """A safetensors file with only the tensor `name`, since a model would not fit."""
    try:
        with model.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            tensor = json.loads(file.read(min(length, model.stat().st_size))).get(name)
            if tensor is None:
                sys.exit(f"error: {model} has no tensor `{name}`")
            start, end = tensor["data_offsets"]
            file.seek(8 + length + start)
            data = file.read(end - start)
    except (OSError, ValueError, KeyError, AttributeError) as error:
        sys.exit(f"error: cannot read {model} as a safetensors file: {error}")
    header = json.dumps({name: {**tensor, "data_offsets": [0, end - start]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


def add_python(wheels: Path, folder: Path) -> None:
    """Unpacks the wheel, since the GPU machine may have no pip, beside its tests."""
    shutil.unpack_archive(next(wheels.glob("*.whl")), folder, "zip")
    for part in ("tests", "examples", "benchmarks"):
        shutil.copytree(ROOT / "tirx-runtime" / "python" / part, folder / part)


def compress(folder: Path) -> None:
    archive = folder.with_suffix(".tar.xz")
    with (
        lzma.open(archive, "w", filters=[FILTER]) as file,
        tarfile.open(fileobj=file, mode="w") as tar,
    ):
        tar.add(folder, folder.name)
    size = archive.stat().st_size / 2**20
    if size >= LIMIT_MIB:
        sys.exit(f"error: {archive} has {size:.1f} MiB; the limit is {LIMIT_MIB}")
    print(f"{archive}: {size:.1f} MiB. On the GPU machine, run")
    print(f"    tar xf {archive.name} && {folder.name}/run")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases",
        type=Path,
        help="a folder of cases for `tirx run`, each a folder named TARGET_* with a "
        "launch.json",
    )
    parser.add_argument("--weights", type=Path, help="a safetensors file")
    parser.add_argument("--tensor", help="the matrix in it for the matmul example")
    parser.add_argument(
        "--wheel", type=Path, help="a folder with one wheel of the Python package"
    )
    parser.add_argument("--profile", default="release", help="the Cargo profile")
    parser.add_argument(
        "--rehearsal",
        type=Path,
        help="an empty folder that gets the unpacked pack and the mock driver, in "
        "place of the archive",
    )
    options = parser.parse_args()
    if options.cases and not any(options.cases.glob("*/launch.json")):
        parser.error(f"no folder in {options.cases} has a launch.json")
    if options.wheel and len(list(options.wheel.glob("*.whl"))) != 1:
        parser.error(f"{options.wheel} does not have exactly one wheel")
    if bool(options.weights) != bool(options.tensor):
        parser.error("--weights and --tensor go together")
    return options


def main() -> None:
    options = parse_options()
    weights = options.weights and extract_tensor(options.weights, options.tensor)
    folder = (options.rehearsal or ROOT / "target") / "gpu-check"
    if folder.exists():
        shutil.rmtree(folder)
    build(options.profile, folder, options.rehearsal and options.rehearsal / "driver")
    reject_checkout_paths(folder)
    shutil.copy(HERE / "run", folder)
    shutil.copytree(HERE.parent / "baselines", folder / "baselines")
    if options.wheel:
        add_python(options.wheel, folder / "python")
    if weights:
        (folder / "weights").mkdir()
        (folder / "weights" / "model.safetensors").write_bytes(weights)
        (folder / "weights" / "tensor").write_text(options.tensor)
    if options.cases:
        shutil.copytree(options.cases, folder / "cases")
    else:
        print("warning: without --cases, no foreign PTX is checked", file=sys.stderr)
    if not options.rehearsal:
        compress(folder)


if __name__ == "__main__":
    main()
