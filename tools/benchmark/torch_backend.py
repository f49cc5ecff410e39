"""Times `torch.compile` with tvmx and with Inductor, each in a new process with empty caches.

It needs torch and transformers, and downloads MiniLM. The compile time is that of the first call.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import transformers

import tvmx.torch_backend

BACKENDS = {"eager": None, "inductor": "inductor", "tvmx": tvmx.torch_backend.backend}
SECONDS = 2.0


def resnet18() -> tuple[torch.nn.Module, torch.Tensor]:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return transformers.ResNetForImageClassification(config), torch.randn(1, 3, 224, 224)


def minilm() -> tuple[torch.nn.Module, torch.Tensor]:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model, torch.randint(1000, 20000, (1, 128))


MODELS = {"resnet18": resnet18, "minilm": minilm}


@torch.no_grad()
def measure(name: str, backend: str) -> dict[str, float]:
    torch.manual_seed(0)
    model, x = MODELS[name]()
    expected = model.eval()(x)[0]
    call = torch.compile(model, backend=BACKENDS[backend]) if BACKENDS[backend] else model
    start = time.perf_counter()
    error = (call(x)[0] - expected).abs().max() / expected.abs().max()
    first, times = time.perf_counter() - start, []
    while (now := time.perf_counter()) < start + first + SECONDS:
        call(x)
        times.append(time.perf_counter() - now)
    return {"first": first, "ms": statistics.median(times) * 1e3, "error": float(error)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(args.models[0], args.backends[0])))
        return
    for name in args.models:
        for backend in args.backends:
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, "--child", "--models", name]
                # The scripts beside this one must not hide packages that transformers imports.
                env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONSAFEPATH": "1"}
                output = subprocess.check_output([*command, "--backends", backend], env=env)
            row = json.loads(output.splitlines()[-1])
            print(
                f"{name:<10}{backend:<10}{row['ms']:7.2f} ms a call, "
                f"first call {row['first']:5.1f} s, error {row['error']:.0e}"
            )


if __name__ == "__main__":
    main()
