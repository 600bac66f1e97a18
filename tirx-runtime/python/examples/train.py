"""Trains a transformer block on `tirx.ops`: on a GPU, or else on the simulator."""

import block
import torch

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    block.compare(block.train(block.TIRX, block.initial_weights(device)), device)
