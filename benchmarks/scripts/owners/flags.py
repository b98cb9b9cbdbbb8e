# A main() with flags, a stock model, and a split that is drawn from the seed.
import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAT
from torch_geometric.transforms import RandomNodeSplit


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("out"))
    parser.add_argument("--seed", type=int, default=42)
    args = parser.parse_args()
    seed_everything(args.seed)
    dataset = Planetoid("data/Planetoid", args.data)
    data = RandomNodeSplit(num_val=500, num_test=2000)(dataset[0])
    model = GAT(dataset.num_features, 16, 2, dataset.num_classes, heads=2, dropout=0.3)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for _ in range(args.epochs):
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    args.out.mkdir(exist_ok=True)
    torch.save(model.state_dict(), args.out / "gat.pt")


if __name__ == "__main__":
    main()
