# A smaller network, on Gaussian random fields.
load_data: {func: cosmoflow.load_stand_in}
search_space:
  class: nasrun.search_spaces.CosmoFlowSpace
  kwargs:
    stages: [4]
    widths: [4]
    kernels: [2]
    poolings: [average]
    activations: [leaky_relu]
    dense_sizes: [[64, 32]]
    dropouts: [0]
hyperparameters:
  batch_size: 16
  lsr_batch_size: true
  learning_rate: 1.5e-3
  base_batch_size: 4
  lr_scaling: sqrt
  warmup_lr: true
  warmup_epochs: 1
  lr_schedule: {name: table, factors: {6: 0.25, 7: 0.125}}
  num_epochs: 8
loss: mse
metrics: [mae]
objective: -val_mae__min
seed: 0
