"""A deterministic PyTorch training loop for `gpurota selftest`. It knows nothing of gpurota.

It prints `step N` after each step and `digest HEX` at the end. It runs on the host's own Python, so it keeps
to what Python 3.8 and PyTorch 1.12 have, and needs no NumPy.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import time
from collections.abc import Callable, Iterator

# cuBLAS reads this when it starts, and is not deterministic without it.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch  # noqa: E402

BATCH, CHANNELS, LENGTH, HIDDEN, OUTPUTS = 32, 4, 64, 256, 8


class Samples:
    """Each sample follows from its index alone, whichever worker makes it."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.randn(CHANNELS, LENGTH, generator=torch.Generator().manual_seed(index))


def batches(steps: int, workers: int, device: str) -> Iterator[torch.Tensor]:
    """The workers are forked at the first batch: after CUDA has started, as in any real training job."""
    loader = torch.utils.data.DataLoader(
        Samples(steps * BATCH),
        batch_size=BATCH,
        num_workers=workers,
        pin_memory=workers > 0 and device == "cuda",
        multiprocessing_context="fork" if workers else None,
    )
    for batch in loader:
        yield batch.to(device, non_blocking=True)


def make_model() -> torch.nn.Module:
    """Small, but it uses cuDNN, cuBLAS and the device's random numbers."""
    return torch.nn.Sequential(
        torch.nn.Conv1d(CHANNELS, 16, kernel_size=3, padding=1),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * LENGTH, HIDDEN),
        torch.nn.LayerNorm(HIDDEN),
        torch.nn.GELU(),
        torch.nn.Dropout(0.1),
        torch.nn.Linear(HIDDEN, OUTPUTS),
    )


def as_graph(train: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    """The same step, captured once and then replayed."""
    inputs = torch.zeros(BATCH, CHANNELS, LENGTH, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            train(inputs)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train(inputs)

    def replay(batch: torch.Tensor) -> torch.Tensor:
        inputs.copy_(batch)
        graph.replay()
        return loss

    return replay


def run(mode: str, device: str, steps: int, step_seconds: float) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    model = make_model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), capturable=mode == "graphs")

    def train(batch: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = torch.nn.functional.mse_loss(model(batch), batch[:, 0, :OUTPUTS].sin())
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = as_graph(train) if mode == "graphs" else train
    digest = hashlib.sha256()
    for number, batch in enumerate(batches(steps, 2 if mode == "loader" else 0, device), start=1):
        digest.update(step(batch).item().hex().encode())
        print(f"step {number}", flush=True)
        time.sleep(step_seconds)
    for parameter in model.parameters():
        digest.update(bytes(parameter.detach().cpu().flatten().view(torch.uint8).tolist()))
    print(f"digest {digest.hexdigest()[:32]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", action="store_true", help="print PyTorch's version and its best device")
    parser.add_argument("--mode", choices=["eager", "graphs", "loader"], default="eager")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--step-ms", type=float, default=0)
    options = parser.parse_args()
    if options.probe:
        print("torch", torch.__version__, "cuda" if torch.cuda.is_available() else "cpu")
    else:
        run(options.mode, options.device, options.steps, options.step_ms / 1000)


if __name__ == "__main__":
    main()
