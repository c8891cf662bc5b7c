# "Federated Transfer Learning for Rice-Leaf Disease Classification across Multiclient Cross-Silo Datasets".
method: head
model: mobilenetv2
features: last
size: 75
colour: false
strategy: fedavg
# The paper gives none of these.
hidden: [256, 128]
rounds: 10
epochs: 1
optimiser: adam
learning_rate: 0.001
batch_size: 32
