"""Measures Adam's updates with 8-bit state against float32's, on gradients that are hard for a code."""

import torch

import eachwise as ew

STEPS, ROWS = 3000, 16
CASES = [
    "normal",
    "of size 1e-6",
    "beside one 1,000 times as large",
    "that have fallen tenfold",
    "non-zero in 1% of steps",
]


def compare(**options: object) -> list[str]:
    """For each case: the ratio of the updates' sizes, and their difference, over the last third of the steps."""
    torch.manual_seed(0)
    sizes = torch.ones(len(CASES), ROWS, 64)
    sizes[1], sizes[2, :, 0] = 1e-6, 1000
    ours, stock = (torch.zeros_like(sizes, requires_grad=True) for _ in range(2))
    pair = ew.optim.Adam([ours], state_dtype=torch.int8, **options), torch.optim.Adam([stock], **options)
    squares = torch.zeros(3, *sizes.shape)
    for step in range(STEPS):
        sizes[3, :, 1::2] = 1 if step < STEPS // 3 else 0.1
        sizes[4] = torch.rand(ROWS, 64) < 0.01
        ours.grad = stock.grad = torch.randn_like(sizes) * sizes
        for optimizer, param in zip(pair, (ours, stock), strict=True):
            param.detach().zero_()
            optimizer.step()
        squares += torch.stack([ours, stock, ours - stock]).detach().square() * (step >= 2 * STEPS // 3)
    found, expected, error = squares[..., 1::2].sum((2, 3)).sqrt()
    return [f"{size:.2f}, {part:.0%}" for size, part in zip(found / expected, error / expected, strict=True)]


if __name__ == "__main__":
    columns = [compare(betas=(0.9, 0.95)), compare(betas=(0.9, 0.999)), compare(betas=(0.9, 0.999), amsgrad=True)]
    print("| gradients | β2 = 0.95 | β2 = 0.999 | the same with `amsgrad` |\n| --- | --- | --- | --- |")
    for row in zip(CASES, *columns, strict=True):
        print(f"| {' | '.join(row)} |")
