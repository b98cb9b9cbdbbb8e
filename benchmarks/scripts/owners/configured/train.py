# Settings and seed in a file, the model in a module of its own, and one of several stored splits.
import logging
import sys
import tomllib

import torch
from layers import Sage
from safetensors.torch import save_file
from torch_geometric.datasets import WebKB

logging.basicConfig(level=logging.INFO, filename="train.log")
with open(sys.argv[1], "rb") as file:
    config = tomllib.load(file)
torch.manual_seed(config["seed"])

data = WebKB("data/WebKB", "wisconsin")[0]
mask = data.train_mask[:, config["split"]]
model = Sage(data.num_features, config["hidden"], 5)
optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
criterion = torch.nn.CrossEntropyLoss()
for epoch in range(config["epochs"]):
    optimizer.zero_grad()
    loss = criterion(model(data)[mask], data.y[mask])
    loss.backward()
    optimizer.step()
    logging.info("epoch %d: %f", epoch, loss.item())
save_file(model.state_dict(), "sage.safetensors")
