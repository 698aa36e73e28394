"""Trains a tiny transformer to predict the next byte, on packed rows from a mixture of two data sets.

    python examples/language_model.py examples/stories examples/sums

A packed row holds several documents. `tokens_segment` numbers them from 1, with 0 for padding, and `tokens_position`
starts again in each.
"""

import argparse
import itertools

import tfarrow
import torch
from torch import nn

LENGTH = 256
VOCABULARY = 256
WIDTH = 32
HEADS = 2
STEPS = 100


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.out = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, tokens: torch.Tensor, segments: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        # A token attends only to its own document, up to itself.
        may_attend = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(tokens) + self.positions(positions)
        return self.out(self.layer(hidden, src_mask=~may_attend.repeat_interleave(HEADS, dim=0)))


def next_token_loss(logits: torch.Tensor, tokens: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
    # Neither padding nor a document's last token has a next token to predict.
    has_next = (segments[:, :-1] == segments[:, 1:]) & (segments[:, :-1] > 0)
    return nn.functional.cross_entropy(logits[:, :-1][has_next], tokens[:, 1:][has_next])


def train(stories: str, sums: str, seed: int) -> None:
    mixture = tfarrow.mix([stories, sums], weights=[0.75, 0.25])
    loader = tfarrow.loader(mixture, columns=["tokens"], pack={"tokens": LENGTH}, batch_size=4, shuffle=True, seed=seed)
    torch.manual_seed(seed)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    # A mixture has no end.
    for step, batch in enumerate(itertools.islice(loader, STEPS), start=1):
        tokens = torch.from_numpy(batch["tokens"])
        segments = torch.from_numpy(batch["tokens_segment"])
        positions = torch.from_numpy(batch["tokens_position"])
        loss = next_token_loss(model(tokens, segments, positions), tokens, segments)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stories")
    parser.add_argument("sums")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train(args.stories, args.sums, args.seed)
