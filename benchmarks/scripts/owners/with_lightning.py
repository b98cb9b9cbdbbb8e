# Lightning, with its own checkpoints and logs. The split is drawn after the model is built.
import sys

import lightning as L
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE, global_mean_pool

from gnnguard_audit.data.generated import small_graphs


class Graphs(L.LightningDataModule):
    def setup(self, stage):
        graphs = [graph for part in small_graphs(200).values() for graph in part]
        self.parts = torch.utils.data.random_split(graphs, [100, 30, 70])

    def train_dataloader(self):
        return DataLoader(self.parts[0], batch_size=50, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.parts[1], batch_size=50)

    def test_dataloader(self):
        return DataLoader(self.parts[2], batch_size=70)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.gnn, self.head = GraphSAGE(8, 32, 2), torch.nn.Linear(32, 3)

    def forward(self, data):
        return self.head(global_mean_pool(self.gnn(data.x, data.edge_index).relu(), data.batch))

    def training_step(self, data):
        return F.cross_entropy(self(data), data.y)

    def validation_step(self, data):
        self.log("val_loss", self.training_step(data), batch_size=len(data))

    def test_step(self, data):
        self.log("test_loss", self.training_step(data), batch_size=len(data))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


if __name__ == "__main__":
    L.seed_everything(int(sys.argv[1].removeprefix("seed=")))
    model, graphs = Classifier(), Graphs()
    best = L.pytorch.callbacks.ModelCheckpoint(monitor="val_loss")
    trainer = L.Trainer(max_epochs=6, callbacks=[best], enable_progress_bar=False)
    trainer.fit(model, graphs)
    trainer.test(model, dataloaders=graphs.test_dataloader(), ckpt_path="best")
