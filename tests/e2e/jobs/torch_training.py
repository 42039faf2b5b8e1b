"""Trains a small network on the CPU, fed by DataLoader workers. Its last step waits for the file argv[1]."""

import hashlib
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 3
BATCHES = 50


def main():
    torch.manual_seed(1)
    torch.set_num_threads(1)
    inputs = torch.randn(BATCHES * 32, 64)
    loader = DataLoader(
        TensorDataset(inputs, inputs.sin().sum(1, keepdim=True)),
        batch_size=32,
        shuffle=True,
        num_workers=2,
        multiprocessing_context="fork",
    )
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 1))
    optimiser = torch.optim.Adam(model.parameters())
    for step, (batch, wanted) in enumerate((pair for _ in range(EPOCHS) for pair in loader), 1):
        while step == EPOCHS * BATCHES and not Path(sys.argv[1]).exists():
            time.sleep(0.05)
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(model(batch), wanted)
        loss.backward()
        optimiser.step()
        print(f"step {step}\nloss {loss.item().hex()}", flush=True)
        time.sleep(0.03)
    weights = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
    print("digest", hashlib.sha256(weights).hexdigest())


if __name__ == "__main__":
    main()
