# A smaller network, on simulated shots.
load_data: {func: frnn.load_stand_in}
preprocessing: {func: nasrun.preprocessing.stdscaler}
search_space:
  class: nasrun.search_spaces.RecurrentSpace
  kwargs: {cells: [lstm], widths: [32], depths: [2], dropouts: [0]}
hyperparameters:
  batch_size: 32
  lsr_batch_size: true
  learning_rate: 5e-3
  lsr_learning_rate: true
  max_learning_rate: 0.1
  lr_schedule: {name: exponential, factor: 0.97}
  warmup_steps: 20
  global_clipnorm: 1
  min_steps_per_epoch: 30
  num_epochs: 5
  resample_factor: 3
  resample_by: frnn.difficulty
loss: hinge
metrics:
  - frnn.shot_auc
  - {name: frnn.shot_auc, lead_ms: 70, record_as: shot_auc_70}
  - {name: frnn.shot_auc, lead_ms: 200, record_as: shot_auc_200}
  - {name: frnn.shot_auc, lead_ms: 500, record_as: shot_auc_500}
  - {name: frnn.shot_auc, lead_ms: 1000, record_as: shot_auc_1000}
objective: val_shot_auc__max
seed: 0
