"""Report each generated CUDA kernel's registers, spills, 16-byte accesses and memory efficiency, with no GPU.

The sector ratio is the 32-byte sectors of global memory summed over warp requests, over the fewest that
hold the same data. It is counted on the simulated GPU: see docs/internals/gpu-simulation.md.
The exit status is 1 if a kernel spills or a model does not run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

SECTOR_BYTES = 32
RATIO_LIMIT = 1.15
BROADCAST_FACTOR = 8  # an operand this many times smaller than a kernel's largest is read from cache
DEFAULT_SAMPLE = 256


@dataclass(frozen=True)
class Access:
    """The loads, or the stores, of one argument in the blocks that ran."""

    argument: int
    direction: str
    allocation_bytes: int
    requests: int
    sectors: int
    distinct_sectors: int
    distinct_bytes: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    registers: int
    spill_bytes: int
    wide_loads: int
    wide_stores: int
    blocks: int
    blocks_run: int
    accesses: tuple[Access, ...]

    @property
    def sampled(self) -> bool:
        return self.blocks_run < self.blocks

    def footprint(self, access: Access) -> float:
        """The bytes that the whole grid touches."""
        return min(access.distinct_bytes * self.blocks / self.blocks_run, access.allocation_bytes)

    def minimum(self, access: Access) -> float:
        """In sectors, for the blocks that ran. A sample goes by bytes: skipped blocks share its sectors."""
        if not self.sampled:
            return access.distinct_sectors
        return self.footprint(access) * self.blocks_run / self.blocks / SECTOR_BYTES

    def is_broadcast(self, access: Access) -> bool:
        largest = max(map(self.footprint, self.accesses))
        return access.direction == "load" and self.footprint(access) * BROADCAST_FACTOR <= largest

    @property
    def ratio(self) -> float:
        counted = [access for access in self.accesses if not self.is_broadcast(access)]
        return sum(access.sectors for access in counted) / sum(map(self.minimum, counted)) if counted else 1.0


def parse_launch(line: str) -> Launch:
    fields = json.loads(line)
    fields["accesses"] = tuple(Access(**access) for access in fields["accesses"])
    return Launch(**fields)


def simulate(folder: Path, programs: Path, sample: int | None, options: list[str]) -> list[Launch]:
    command = [str(programs / "simulate-gpu"), str(programs / "onnx-tc"), "run", "--device=cuda", *options]
    if (inputs := folder / "test_data_set_0").is_dir():
        command.append(f"--inputs={inputs}")
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as counts:
        settings = {
            "OTC_SIMULATED_SECTORS": counts.name,
            "OTC_SIMULATED_SAMPLE": str(sample or ""),
            "ONNX_TC_SEPARATE_BUFFERS": "1",  # so that an allocation's size is its tensor's
        }
        subprocess.run(
            [*command, "--", str(folder / "model.onnx")],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return [parse_launch(line) for line in counts]


ROW = "  {:<34} {:>8} {:>9} {:>6} {:<14} {:>9} {:>13} {:>6}"


def print_launch(launch: Launch, times: int, by_argument: bool) -> None:
    wide = [name for name, count in (("loads", launch.wide_loads), ("stores", launch.wide_stores)) if count]
    megabytes = sum(map(launch.footprint, launch.accesses)) / 1e6
    figures = (launch.registers, launch.spill_bytes, ", ".join(wide) or "no", f"{megabytes:.3f}")
    blocks = f"{launch.blocks_run}/{launch.blocks}"
    print(ROW.format(launch.kernel, times, *figures, blocks, f"{launch.ratio:.2f}"))
    for access in launch.accesses if by_argument else ():
        print(
            f"      argument {access.argument} {access.direction}s: {access.requests} requests, "
            f"{access.sectors} sectors, {access.sectors / launch.minimum(access):.2f} times the minimum"
            + (" (broadcast: left aside)" if launch.is_broadcast(access) else "")
        )


def print_list(title: str, entries: list[str]) -> None:
    print(f"{title}:" + ("".join(f"\n  {entry}" for entry in entries) or " none"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="a folder with a model.onnx")
    parser.add_argument(
        "--bin",
        type=Path,
        default=Path(__file__).parent.parent / "build/bin",
        help="the folder with onnx-tc and simulate-gpu",
    )
    parser.add_argument(
        "--sample", type=int, default=DEFAULT_SAMPLE, metavar="N", help="blocks to run of each launch"
    )
    parser.add_argument("--whole", dest="sample", action="store_const", const=None, help="run every block")
    parser.add_argument("--by-argument", action="store_true", help="add a line for each argument")
    parser.add_argument(
        "--option", action="append", default=[], help="for onnx-tc run, such as --option=--dim=batch=8"
    )
    args = parser.parse_args()
    if not (args.bin / "simulate-gpu").exists():
        parser.error(f"{args.bin} has no simulate-gpu, which is built with the tests")
    if args.sample is not None and args.sample < 1:
        parser.error("--sample must be positive")
    return args


def main() -> int:
    args = parse_arguments()
    print("Simulated, for sm_90. A ratio is an estimate where not all blocks ran.")
    print(ROW.format("kernel", "launches", "registers", "spills", "16-byte", "MB", "blocks run", "ratio"))
    launches: list[tuple[str, Launch]] = []
    failed = []
    for folder in args.folders:
        print(folder, flush=True)
        try:
            counted = Counter(simulate(folder, args.bin, args.sample, args.option))
        except subprocess.CalledProcessError:
            failed.append(str(folder))
            continue
        for launch, times in counted.items():
            print_launch(launch, times, args.by_argument)
            launches.append((f"{folder.name} {launch.kernel}", launch))
    spills = [f"{name}: {launch.spill_bytes} bytes" for name, launch in launches if launch.spill_bytes]
    wasteful = [f"{name}: {launch.ratio:.2f}" for name, launch in launches if launch.ratio > RATIO_LIMIT]
    print_list(f"Simulated sector ratios over {RATIO_LIMIT}", wasteful)
    print_list("Spills", spills)
    if failed:
        print_list("Did not run", failed)
    return 1 if spills or failed else 0


if __name__ == "__main__":
    sys.exit(main())
