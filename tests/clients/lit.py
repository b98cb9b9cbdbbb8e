"""The Lightning client, which is in a file of its own because Lightning is slow to import."""

import lightning
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, global_mean_pool


class Classifier(lightning.LightningModule):
    def __init__(self, hidden=16, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.conv, self.head = GraphConv(4, hidden), torch.nn.Linear(hidden, 3)

    def forward(self, x, edge_index, batch):
        return self.head(global_mean_pool(self.conv(x, edge_index).relu(), batch))

    def training_step(self, data, batch_idx):
        loss = F.cross_entropy(self(data.x, data.edge_index, data.batch), data.y)
        self.log("train_loss", loss, batch_size=data.num_graphs)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def fit(model, graphs):
    """The default logger and checkpointing write `lightning_logs` into the working folder."""
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", log_every_n_steps=1)
    trainer.fit(model, DataLoader(graphs, batch_size=23, shuffle=True))
