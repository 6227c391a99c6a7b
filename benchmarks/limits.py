"""Each stated limit, from below and from above, in a process with capped memory and CPU time.

python limits.py [CASE:SIZE ...]
"""

import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

MEMORY, SECONDS = 5 * 10**9, 120
DEFAULT = [
    *("loop:20", "loop:200", "loop:5000"),
    *("values:1000", "values:10000", "values:100000000"),
    *("coupled:12", "coupled:120"),
    *("dense:200", "dense:2000", "dense:8000"),
    "file:1000000000000",
]


def attempt(case: str, size: int) -> str:
    import ppl
    from ppl import distributions as dist

    rng = np.random.default_rng(0)

    def loop() -> None:
        """A site for each group, and one for its observation."""
        tau = ppl.sample("tau", dist.HalfNormal(1))
        for k, y in enumerate(rng.normal(0, 2, size)):
            ppl.sample(f"y{k}", dist.Normal(ppl.sample(f"a{k}", dist.Normal(0, tau)), 1), obs=y)

    def values() -> None:
        """One unknown with so many values."""
        n = ppl.sample("n", dist.DiscreteUniform(1, size))
        ppl.sample("y", dist.Poisson(n), obs=rng.poisson(size / 3, 20))

    def coupled() -> None:
        """So many indicators, with 2 to that power of joint values."""
        z = ppl.sample("z", dist.Bernoulli(0.5), shape=size)
        ppl.sample("y", dist.Normal(z.sum(), 2), obs=size / 3)

    def dense() -> None:
        """A regression with so many columns, and as many rows."""
        b = ppl.sample("b", dist.Normal(0, 1), shape=size)
        mean = rng.normal(0, size**-0.5, (size, size)) @ b
        ppl.sample("y", dist.Normal(mean, 1), obs=rng.normal(size=size))

    try:
        if case == "file":
            with tempfile.NamedTemporaryFile() as file:
                file.truncate(size)  # It takes no room on the disk.
                return repr(ppl.load(file.name))
        model = ppl.Model({f.__name__: f for f in (loop, values, coupled, dense)}[case])
        print(f"planned {repr(ppl.plan(model))[:50]} after {time.process_time():.0f} s", end="; ")
        sys.stdout.flush()
        brief = {"draws": 1, "warmup": 0, "chains": 1} if size > 6000 and case == "dense" else {}
        return f"converged: {ppl.infer(model, seed=0, progress=False, **brief).converged}"
    except (ppl.ModelError, ppl.FileError) as error:
        return f"refused: {error}"


def main() -> None:
    if sys.argv[1:2] == ["--capped"]:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        case, size = sys.argv[2].split(":")
        result, used = attempt(case, int(size)), resource.getrusage(resource.RUSAGE_SELF)
        print(f"{result}; {time.process_time():.0f} s of CPU, {used.ru_maxrss / 1e6:.1f} GB")
        return
    for job in sys.argv[1:] or DEFAULT:
        print(job, end=" ", flush=True)
        if status := subprocess.run([sys.executable, __file__, "--capped", job]).returncode:
            print(f"FAILED with status {status}", flush=True)


if __name__ == "__main__":
    main()
