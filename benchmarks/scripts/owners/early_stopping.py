# It keeps its best epoch under a name that holds the epoch, and never loads it again.
import argparse
import os

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv

from gnnguard_audit.data.generated import node_graph


class GCN(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(100, 32), GCNConv(32, 5)

    def forward(self, x, edge_index):
        hidden = F.dropout(self.first(x, edge_index).relu(), 0.3, self.training)
        return self.second(hidden, edge_index)


def loss_on(model, data, mask):
    return F.cross_entropy(model(data.x, data.edge_index)[mask], data.y[mask])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int)
    torch.manual_seed(parser.parse_args().seed)
    data, model = node_graph(300, features=100), GCN()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03, weight_decay=5e-4)
    os.makedirs("checkpoints", exist_ok=True)
    best, best_epoch, kept = float("inf"), 0, None
    for epoch in range(100):
        optimizer.zero_grad()
        loss_on(model.train(), data, data.train_mask).backward()
        optimizer.step()
        with torch.no_grad():
            loss = loss_on(model.eval(), data, data.val_mask).item()
        if loss < best:
            if kept:
                os.remove(kept)
            best, best_epoch, kept = loss, epoch, f"checkpoints/best-{epoch}.pt"
            torch.save(
                {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, kept
            )
        elif epoch - best_epoch == 5:
            break
    torch.save(model.state_dict(), "checkpoints/last.pt")
