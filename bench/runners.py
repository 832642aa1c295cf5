"""The runtimes as the benchmark drives them. None shares a process with onnx-tc."""

import ctypes
import json
import os
import re
import signal
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from cases import Case

OURS = "onnx-tc"
FINITE_MATH = "finite-math"  # onnx-tc with that option, as a peer of its default
PR_SET_PDEATHSIG = 1
# For every timed process. Freed memory stays in the heap, so no run pays page faults for a fresh output, and
# all get the huge pages that only NumPy would ask for.
ALLOCATOR = {
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}:glibc.malloc.hugetlb=1"
}


def pinned(threads: int) -> dict[str, str]:
    """A core for each OpenMP thread. Left to the kernel, threads that are woken together often share one."""
    places = ",".join(f"{{{core}}}" for core in sorted(os.sched_getaffinity(0))[:threads])
    # LLVM's OpenMP would also yield its core at each barrier, and lose a time slice to any other process.
    return {"OMP_PROC_BIND": "close", "OMP_PLACES": places, "KMP_USE_YIELD": "0"} if threads > 1 else {}


class RunnerError(Exception):
    """A runtime gave no result, a wrong one, or one that is not its best."""


class Runner(Protocol):
    def load(self, case: Case, folder: Path) -> None:
        """Runs the case, and writes folder/output_N.npy."""

    def turn(self, warmup: int, runs: int) -> float:
        """The median time of the runs after the warm-up, in milliseconds."""

    def close(self) -> None: ...


class Process:
    """Answers a line with a line. It is stopped in between, or its idle threads would spin on the cores."""

    def __init__(self, name: str, command: list[str], environment: dict[str, str]) -> None:
        self.name = name
        prctl = ctypes.CDLL(None).prctl
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # stopped, it would never see us go
        )

    def reply(self) -> str:
        assert self.child.stdout
        line: str = self.child.stdout.readline()
        if not line:
            raise RunnerError(f"{self.name} ended with status {self.child.wait()}")
        self.child.send_signal(signal.SIGSTOP)
        return line

    def ask(self, request: str) -> str:
        assert self.child.stdin
        self.child.send_signal(signal.SIGCONT)
        if self.child.poll() is None:
            print(request, file=self.child.stdin, flush=True)
        return self.reply()

    def peak_bytes(self) -> int:
        """Resident memory, mapped files included. getrusage would also count this script, which forked it."""
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.child.pid}/status").read_text())
        assert peak
        return int(peak[1]) * 1024

    def close(self) -> None:
        with self.child:
            self.child.kill()


class Resident:
    """onnx-tc, which stays loaded between turns in onnx-tc-latency.

    On the CPU each case gets a new process. On a GPU, where that would take seconds, one serves them all.
    """

    def __init__(
        self,
        programs: Path,
        threads: int,
        environment: dict[str, str],
        device: str = "cpu",
        options: Sequence[str] = (),
    ) -> None:
        self.program, self.threads, self.environment = programs / "onnx-tc-latency", threads, environment
        self.device, self.options = device, options
        self.process: Process | None = None

    def load(self, case: Case, folder: Path) -> None:
        words = [*self.options, *["--fp16"] * (case.is_model and case.dtype == "float16")]
        words += [case.model, self.device, str(self.threads), str(folder)]
        words += [word for name_and_file in case.inputs.items() for word in name_and_file]
        if self.device != "cpu" and self.process and self.process.child.poll() is None:
            reply = self.process.ask("\t".join(words))
        else:
            self.close()
            self.process = Process(OURS, [str(self.program), *words], self.environment)
            reply = self.process.reply()
        compiled, _, self.device_detail = reply.strip().partition(" ")
        self.kernels_compiled = int(compiled)

    def turn(self, warmup: int, runs: int) -> float:
        assert self.process
        return statistics.median(map(float, self.process.ask(str(warmup + runs)).split()[warmup:]))

    def close(self) -> None:
        if self.process:
            self.process.close()
        self.process = None


def processor() -> str:
    """With its widest vectors, since a virtual machine's name for it says little."""
    text = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.*)", text, re.M)
    vectors = " with AVX-512" if " avx512f" in text else " with AVX2" if " avx2" in text else ""
    return (name[1] if name else "an unnamed CPU") + vectors


def onnx_tc(programs: Path, arguments: list[str], environment: dict[str, str] | None = None) -> Any:
    """The JSON that a command prints."""
    command = [str(programs / "onnx-tc"), *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (environment or {}))
    if done.returncode:
        raise RunnerError(f"{OURS} ended with status {done.returncode}: {' '.join(done.stderr.split())}")
    return json.loads(done.stdout)


class PeerProcess:
    """Peers in peer.py, which can serve one case after another because PyTorch is slow to start."""

    def __init__(self, names: Sequence[str], device: str, threads: int) -> None:
        self.names = names
        environment = ALLOCATOR | {"OMP_NUM_THREADS": str(threads)}
        if "onnxruntime" not in names:  # which has threads of its own
            environment |= pinned(threads)
        # conda-forge's PyTorch keeps SLEEF in a library of its own, where the vector probe does not look.
        if "torch.compile" in names and (sleef := sorted(Path(sys.prefix).glob("lib/libsleef.so*"))):
            environment["LD_PRELOAD"] = f"{sleef[0]} {os.environ.get('LD_PRELOAD', '')}"
        if device != "cpu":  # or each of a wave's processes would start a compiler on every core
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        command = [
            sys.executable,
            str(Path(__file__).with_name("peer.py")),
            ",".join(names),
            device,
            str(threads),
        ]
        self.process = Process(" and ".join(names), command, environment)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Waits for the process to start."""
        return dict(self.parse(self.process.name, self.process.reply())["versions"])

    def parse(self, name: str, line: str) -> Any:
        reply = json.loads(line)
        if "error" in reply:
            raise RunnerError(f"{name}: {reply['error']}")
        return reply

    def ask(self, name: str, **request: object) -> Any:
        if name not in self.versions:
            raise RunnerError(f"{name} is not in this process")
        return self.parse(name, self.process.ask(json.dumps({"peer": name, **request})))

    def stage(self, case: Case) -> None:
        for name in self.names:
            self.ask(name, stage=asdict(case))

    def close(self) -> None:
        self.process.close()


class PeerRunner:
    def __init__(self, name: str, process: PeerProcess) -> None:
        self.name, self.process, self.version = name, process, process.versions[name]

    def load(self, case: Case, folder: Path) -> None:
        self.process.ask(self.name, case=asdict(case), folder=str(folder))

    def turn(self, warmup: int, runs: int) -> float:
        return float(statistics.median(self.process.ask(self.name, runs=warmup + runs)["times"][warmup:]))

    def close(self) -> None:
        self.process.close()
