"""Trains a little with PyTorch, with forked workers, and prints what could show a difference."""

import ctypes
from pathlib import Path

import torch

with open("has-shim", "a") as file:
    print("yes" if "libgpurota" in Path("/proc/self/maps").read_text() else "no", file=file)

torch.manual_seed(1)
torch.set_num_threads(1)
data = torch.utils.data.TensorDataset(torch.randn(64, 8), torch.randn(64, 1))
model = torch.nn.Linear(8, 1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
losses = []
for inputs, targets in torch.utils.data.DataLoader(data, batch_size=8, num_workers=1):
    optimiser.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimiser.step()
    losses.append(loss.item().hex())
print("batches", len(losses), *losses)
print("cuda", torch.cuda.is_available(), hasattr(ctypes.CDLL(None), "cuInit"))
