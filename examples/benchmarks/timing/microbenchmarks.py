#!/usr/bin/env python3
"""Writes the launch files that the timing model's constants come from.

Each kernel is a loop that loads one resource of a GPU, so that its time gives that
resource's latency or throughput. `compare.py` times and estimates them.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 2**10, 2**20

# A thread starts with the offset %at of its own WIDTH bytes in the grid, and moves it by
# STEP after each access. What it stores at the end keeps ptxas from deleting the loop.
TEMPLATE = """.version 8.0
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
.visible .entry probe(.param .u64 data, .param .u32 iterations, .param .u32 wrap)
.reqntid {threads} .minnctapersm 1
{{
.reg .pred %p, %first;
.reg .b16 %h<16>;
.reg .b32 %r<128>, %left, %wrap, %at, %thread, %block, %blocks, %shared, %own, %t, %phase;
.reg .b64 %d<8>, %data, %address, %matrix;
ld.param.u64 %data, [data];
ld.param.u32 %left, [iterations];
ld.param.u32 %wrap, [wrap];
mov.u32 %thread, %tid.x;
mov.u32 %block, %ctaid.x;
mov.u32 %blocks, %nctaid.x;
mov.u32 %shared, dynamic;
mov.u32 %phase, 0;
setp.eq.u32 %first, %thread, 0;
{before}
LOOP:
.pragma "nounroll";
{body}
sub.u32 %left, %left, 1;
setp.gt.s32 %p, %left, 0;
@%p bra LOOP;
{after}
{keep}
setp.eq.u32 %p, %wrap, 1;
@%p st.global.b32 [%data], %r0;
ret;
}}
"""


@dataclass
class Probe:
    """One launch. Its buffer has `footprint` bytes, within which addresses wrap."""

    name: str
    body: str
    iterations: int
    blocks: int = 1
    threads: int = 32
    registers: int = 1
    footprint: int = KIB
    shared_bytes: int = 0
    cluster: int | None = None
    before: str = ""
    after: str = ""

    def write(self, folder: Path, target: str) -> None:
        used = range(self.registers)
        starts = "".join(f"mad.lo.u32 %r{n}, %thread, %wrap, {n};\n" for n in used)
        ptx = TEMPLATE.format(
            target=target,
            threads=self.threads,
            before=starts + self.before,
            body=self.body,
            after=self.after,
            keep="".join(f"xor.b32 %r0, %r0, %r{n};\n" for n in used[1:]),
        )
        launch = {
            "ptx": "kernel.ptx",
            "entry": "probe",
            "grid": [self.blocks, 1, 1],
            "block": [self.threads, 1, 1],
            "cluster": self.cluster and [self.cluster, 1, 1],
            "shared_bytes": self.shared_bytes,
            "args": [
                {"zeros": self.footprint},
                {"u32": self.iterations},
                {"u32": self.footprint},
            ],
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.ptx").write_text(ptx)
        (folder / "launch.json").write_text(json.dumps(launch) + "\n")


def vector(first: int, count: int) -> str:
    return "{" + ", ".join(f"%r{first + n}" for n in range(count)) + "}"


def repeat(line: str, chains: int, times: int = 1) -> str:
    """`line` on each of some independent registers, which it calls `%x`."""
    lines = [
        line.replace("%x", f"%r{n}").replace("%y", f"%h{n}") for n in range(chains)
    ]
    return "\n".join(lines * times)


def advance(step: str) -> str:
    """Puts the address of %at in %address, and moves %at on by `step`."""
    return f"""cvt.u64.u32 %address, %at;
add.u64 %address, %address, %data;
add.u32 %at, %at, {step};
sub.u32 %t, %at, %wrap;
min.u32 %at, %at, %t;
"""


def launches(sms: int) -> Iterator[Probe]:
    yield Probe("launch", "", 1)
    for threads, shared_kib in [(32, 0), (256, 0), (1024, 0), (128, 120)]:
        for waves in (1, 8, 200):
            name = f"blocks-{threads}-threads-{shared_kib}k-x{waves}"
            yield Probe(
                name, "", 1, sms * waves, threads, shared_bytes=shared_kib * KIB
            )


def latencies() -> Iterator[Probe]:
    chase = "ld.global.{}.u32 %r0, [%address];\nadd.u32 %at, %at, %r0;"
    for level, cache, footprint, counts in [
        ("l1", "ca", 16 * KIB, [10000]),
        ("l2", "cg", 256 * KIB, [4000]),
        ("dram", "cg", 256 * MIB, [1, 10, 1000]),
    ]:
        for count in counts:
            body = advance("1152") + chase.format(cache)
            name, start = f"latency-{level}-x{count}", "mov.u32 %at, 0;"
            yield Probe(name, body, count, footprint=footprint, before=start)
    clear = "st.shared.u32 [%shared], %shared;\nmov.u32 %r0, %shared;"
    body = repeat("ld.volatile.shared.u32 %x, [%x];", 1, 16)
    yield Probe("latency-shared", body, 1000, shared_bytes=KIB, before=clear)
    for threads in (128, 256, 1024):
        body = repeat("bar.sync 0;", 1, 16)
        yield Probe(f"latency-barrier-{threads}", body, 1000, threads=threads)


ARITHMETIC = {
    "fma": "fma.rn.f32 %x, %x, %wrap, %block;",
    "half": "fma.rn.f16x2 %x, %x, %wrap, %block;",
    "logic": "prmt.b32 %x, %x, %wrap, %blocks;",
    "multiply": "mad.lo.u32 %x, %x, %x, %block;",
    "special": "ex2.approx.ftz.f32 %x, %x;",
    "pack": "cvt.rn.f16x2.f32 %x, %x, %wrap;",
    "narrow": "cvt.rn.bf16.f32 %y, %x;\nmov.b32 %x, {%y, %y};",
    "to-integer": "cvt.rzi.s32.f32 %x, %x;",
    "to-float": "cvt.rn.f32.s32 %x, %x;",
    "divide": "div.rn.f32 %x, %x, 0f3F800101;",
    "shuffle": "shfl.sync.bfly.b32 %x, %x, 1, 31, -1;",
}


def arithmetic(sms: int) -> Iterator[Probe]:
    for name, line in ARITHMETIC.items():
        start = repeat("or.b32 %x, %thread, 0x3f800000;", 1)
        start += "".join(f"add.u32 %r{n}, %r0, {n};" for n in range(1, 8))
        yield Probe(f"latency-{name}", repeat(line, 1, 32), 500, before=start)
        yield Probe(f"rate-{name}", repeat(line, 8, 8), 200, sms, 512, 8, before=start)
    for name, line in [
        ("word", "ld.volatile.shared.b32 %r{n}, [%own+{at}];"),
        ("vector", "ld.volatile.shared.v4.b32 {four}, [%own+{at}];"),
        ("store", "st.volatile.shared.v4.b32 [%own+{at}], {four};"),
    ]:
        for stride in (4, 32) if name == "word" else (16,):
            lines = [
                line.format(n=n, at=512 * n, four=vector(4 * n, 4)) for n in range(8)
            ]
            own = f"mad.lo.u32 %own, %thread, {stride}, %shared;"
            yield Probe(
                f"rate-shared-{name}-{stride}",
                "\n".join(lines),
                *(500, sms, 512, 32),
                shared_bytes=32 * KIB,
                before=own,
            )


def streams(sms: int) -> Iterator[Probe]:
    accesses = {
        "read": "ld.global.cg.v4.b32 {0}, [%address];",
        "write": "st.global.v4.b32 [%address], {0};",
        "update": "ld.global.cg.v4.b32 {0}, [%address];",
        "async": "cp.async.cg.shared.global [%own], [%address], 16;",
    }

    def stream(kind: str, blocks: int, threads: int, size: int, moved: int) -> Probe:
        step = 16 * threads * blocks
        start = f"""mad.lo.u32 %own, %thread, 16, %shared;
mad.lo.u32 %at, %block, {threads}, %thread;
shl.b32 %at, %at, 4;
rem.u32 %at, %at, %wrap;"""
        body = ""
        for n in range(4):
            body += advance(str(step % size)) + f"mov.b64 %d{n}, %address;\n"
            body += accesses[kind].format(vector(4 + 4 * n, 4)) + "\n"
        for n in range(4) if kind == "update" else ():
            body += f"st.global.v4.b32 [%d{n}], {vector(4 + 4 * n, 4)};\n"
        for n in range(4, 20, 2) if kind == "read" else ():
            body += f"lop3.b32 %r0, %r0, %r{n}, %r{n + 1}, 0x96;\n"
        if kind == "async":
            body += "cp.async.commit_group;\ncp.async.wait_group 2;"
        name = f"{kind}-{blocks}x{threads}-{size // MIB}m-{moved // MIB}m"
        shared = 16 * threads if kind == "async" else 0
        iterations = max(moved // (4 * step), 1)
        return Probe(
            name, body, iterations, blocks, threads, 20, size, shared, None, start
        )

    for kind in accesses:
        for size in (8, 32, 128, 1024):
            yield stream(kind, 512, 256, size * MIB, size * MIB)
        for blocks in (1, sms // 4, sms):
            yield stream(kind, blocks, 1024, 8 * MIB, (32 + 4 * blocks) * MIB)
    for size in (16, 24, 32, 40, 48, 64):
        yield stream("read", 2 * sms, 1024, size * MIB, 1024 * MIB)
    for blocks, threads in [
        (1, 1024),
        (sms // 4, 1024),
        (sms, 128),
        (sms, 256),
        (sms, 512),
    ]:
        size = (256 if blocks > 1 else 16) * MIB
        yield stream("read", blocks, threads, size, size)


def scattered(sms: int) -> Iterator[Probe]:
    """Neighbouring lanes are `stride` bytes apart."""
    accesses = {
        "load": "ld.global.ca.u32 %r{0}, [%address];",
        "store": "st.global.u32 [%address], %r{0};",
        "atomic": "red.global.add.f32 [%address], %r{0};",
    }
    sizes = [("l1", 16 * KIB), ("l2", 8 * MIB), ("dram", 1024 * MIB)]
    for kind, access in accesses.items():
        for level, size in sizes:
            for stride in (4, 32, 132):
                start = f"""mad.lo.u32 %at, %block, 1024, %thread;
mul.lo.u32 %at, %at, {stride};
rem.u32 %at, %at, %wrap;"""
                step = str((sms * 1024 * stride + 128) % size)
                body = "".join(advance(step) + access.format(n) for n in range(1, 5))
                if kind == "load":
                    body += "lop3.b32 %r0, %r0, %r1, %r2, 0x96;\n"
                    body += "lop3.b32 %r0, %r0, %r3, %r4, 0x96;"
                name, count = (
                    f"{kind}-{level}-stride-{stride}",
                    12 if stride > 4 else 100,
                )
                yield Probe(name, body, count, sms, 1024, 5, size, before=start)
    yield Probe(
        "atomic-one-word", "@%first red.global.add.f32 [%data], %r0;", 100, 8 * sms
    )


def products(sms: int) -> Iterator[Probe]:
    def mma(chains: int) -> str:
        line = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {0}, {1}, {2}, {0};"
        sums = [vector(8 + 4 * n, 4) for n in range(chains)] * (16 // chains)
        return "\n".join(line.format(it, vector(0, 4), vector(4, 2)) for it in sums)

    yield Probe("latency-mma", mma(1), 500, registers=12)
    for threads in (128, 512):
        yield Probe(f"rate-mma-{threads}", mma(8), 500, sms, threads, 40)


# A matrix at the start of shared memory, with the 128-byte swizzle.
DESCRIPTOR = """shr.u32 %t, %shared, 4;
cvt.u64.u32 %matrix, %t;
or.b64 %matrix, %matrix, 0x4000004000010000;"""


def wgmmas(sms: int) -> Iterator[Probe]:
    cases = [(n, 256, 4, 1) for n in (16, 32, 64, 128, 240)]
    cases += [(n, 128, count, 0) for n in (32, 128, 240) for count in (1, 4)]
    cases += [(128, 128, 4, 1), (128, 256, 4, 0)]
    for a, source in [("%matrix", "shared"), (vector(0, 4), "registers")]:
        for n, threads, count, pending in cases:
            flags = "1, 1, 1, 0" + ", 0" * (source == "shared")
            line = f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 "
            line += f"{vector(4, n // 2)}, {a}, %matrix, {flags};\n"
            body = "wgmma.fence.sync.aligned;\n" + line * count
            body += "wgmma.commit_group.sync.aligned;\n"
            body += f"wgmma.wait_group.sync.aligned {pending};"
            yield Probe(
                f"wgmma-{source}-n{n}-{threads}-x{count}-wait{pending}",
                body,
                *(500, sms, threads, 4 + n // 2),
                shared_bytes=64 * KIB,
                before=DESCRIPTOR,
                after="wgmma.wait_group.sync.aligned 0;",
            )


def overlaps(sms: int) -> Iterator[Probe]:
    """Arithmetic between some `wgmma` and their wait, for three quarters of their time."""
    mma = "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
    mma += f"{vector(8, 64)}, %matrix, %matrix, 1, 1, 1, 0, 0;\n"
    for name, cycles in [("fma", 1), ("special", 8)]:
        for count, threads in [(2, 128), (8, 128), (16, 128), (8, 256)]:
            body = "wgmma.fence.sync.aligned;\n" + mma * count
            body += "wgmma.commit_group.sync.aligned;\n"
            body += repeat(ARITHMETIC[name], 8, 6 * count // cycles)
            body += "wgmma.wait_group.sync.aligned 0;"
            yield Probe(
                f"wgmma-beside-{name}-{threads}-x{count}",
                body,
                *(200, sms, threads, 72),
                shared_bytes=64 * KIB,
                before=DESCRIPTOR,
            )


def wait(barrier: str, label: str) -> str:
    return f"""{label}: mbarrier.try_wait.parity.shared::cta.b64 %p, [{barrier}], %phase;
@!%p bra {label};
"""


def bulk_copies(sms: int) -> Iterator[Probe]:
    def ring(
        size: int, stages: int, blocks: int, footprint: int, cluster: int
    ) -> Probe:
        """One thread keeps `stages` copies in flight, and a cluster's blocks share each."""
        meet = "barrier.cluster.arrive;\nbarrier.cluster.wait;\n" * (cluster > 1)
        part = size // cluster
        start = f"""mul.lo.u32 %at, %block, {part};
rem.u32 %at, %at, %wrap;
rem.u32 %own, %block, {cluster};
mad.lo.u32 %own, %own, {part}, %shared;
mov.b16 %h0, {2**cluster - 1};
"""
        suffix, mask = (".multicast::cluster", ", %h0") if cluster > 1 else ("", "")
        fill, body, end = "", "", ""
        for n in range(stages):
            barrier = f"%shared+{8 * n}"
            start += f"mbarrier.init.shared::cta.b64 [{barrier}], 1;\n"
            copy = advance(str(part * blocks % footprint))
            copy += (
                f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [{barrier}], {size};\n"
            )
            copy += "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            copy += f"{suffix} [%own+{KIB + n * size}], [%address], {part}, [{barrier}]{mask};\n"
            fill += copy
            body += (
                wait(barrier, f"FULL{n}")
                + meet.replace("arrive", "arrive.relaxed")
                + copy
            )
            end += wait(barrier, f"LAST{n}")
        level = "l2" if footprint < 64 * MIB else "dram"
        return Probe(
            f"bulk-{level}-{size}-x{stages}-{blocks}-blocks-cluster{cluster}",
            body + "xor.b32 %phase, %phase, 1;",
            *(200 // stages, blocks, 1, 1, footprint, KIB + stages * size),
            cluster=cluster if cluster > 1 else None,
            before=start + "fence.proxy.async;\n" + meet + fill,
            after=end + meet,
        )

    for footprint in (8 * MIB, 1024 * MIB):
        for size, stages in [
            (KIB, 1),
            (KIB, 8),
            (16 * KIB, 1),
            (16 * KIB, 2),
            (16 * KIB, 8),
        ]:
            yield ring(size, stages, sms, footprint, 1)
        yield ring(16 * KIB, 8, sms, footprint, 2)
    for size, stages in [(KIB, 1), (16 * KIB, 1), (16 * KIB, 8)]:
        yield ring(size, stages, 1, 16 * size, 1)


def mbarriers() -> Iterator[Probe]:
    start = "@%first mbarrier.init.shared::cta.b64 [%shared], 1;\nbar.sync 0;"
    body = "@%first mbarrier.arrive.shared::cta.b64 _, [%shared];\n"
    body += wait("%shared", "WAIT") + "xor.b32 %phase, %phase, 1;"
    yield Probe("latency-mbarrier", body, 2000, shared_bytes=KIB, before=start)
    for order in (".relaxed", ""):
        body = f"barrier.cluster.arrive{order};\nbarrier.cluster.wait;"
        name = "latency-cluster" + order.replace(".", "-")
        yield Probe(name, body, 500, blocks=2, threads=128, cluster=2)
    store = "st.shared.b32 [%shared], %left;\n"
    for fence in ("proxy.async.shared::cta", "acq_rel.gpu"):
        name = "latency-fence-" + fence.split(".")[1]
        yield Probe(name, f"{store}fence.{fence};", 500, shared_bytes=KIB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a folder for each launch")
    parser.add_argument("--target", choices=["sm_80", "sm_90a"], default="sm_90a")
    parser.add_argument("--sms", type=int, default=132, help="the GPU's number of SMs")
    options = parser.parse_args()
    sms = options.sms
    probes = [*launches(sms), *latencies(), *arithmetic(sms), *streams(sms)]
    probes += [*scattered(sms), *products(sms)]
    if options.target == "sm_90a":
        probes += [*wgmmas(sms), *overlaps(sms), *bulk_copies(sms), *mbarriers()]
    for probe in probes:
        probe.write(options.folder / probe.name, options.target)


if __name__ == "__main__":
    main()
