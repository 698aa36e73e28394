"""Trains a small convolutional network to name the shape in a picture, and tries it on the test split.

    python examples/classify_images.py examples/shapes

The loader decodes, crops and flips the JPEGs on its own threads, and gives `uint8` pixels.
"""

import argparse

import tfarrow
import torch
from torch import nn

SIZE = (24, 24)
CLASSES = 4
EPOCHS = 3


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 5, stride=2, padding=2), nn.BatchNorm2d(outputs), nn.ReLU())


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(convolution(3, 16), convolution(16, 32))
        self.out = nn.Linear(32, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # Normalising here means that only a byte for each value travels to the accelerator.
        pixels = images / 127.5 - 1
        return self.out(self.features(pixels).amax(dim=(2, 3)))


def train(data: str, seed: int) -> Model:
    image = tfarrow.Image(SIZE, crop="random", area=(0.5, 1.0), flip=True, channels_first=True)
    loader = tfarrow.loader(data, split="train", decode={"image": image}, batch_size=8, shuffle=True, seed=seed)
    torch.manual_seed(seed)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=EPOCHS * len(loader))

    for epoch in range(EPOCHS):
        total = 0.0
        for batch in loader:
            logits = model(torch.from_numpy(batch["image"]))
            loss = nn.functional.cross_entropy(logits, torch.from_numpy(batch["label"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.2f}")
    return model


@torch.no_grad()
def evaluate(model: Model, data: str) -> None:
    image = tfarrow.Image(SIZE, crop="center", channels_first=True)
    model.eval()
    right = 0
    seen = 0
    for batch in tfarrow.loader(data, split="test", decode={"image": image}, batch_size=64):
        guesses = model(torch.from_numpy(batch["image"])).argmax(dim=1)
        right += (guesses.numpy() == batch["label"]).sum()
        seen += len(guesses)
    print(f"test accuracy: {right} of {seen}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    evaluate(train(args.data, args.seed), args.data)
