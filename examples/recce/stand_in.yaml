# A smaller network, on Fashion-MNIST images with blended patches.
load_data: {func: recce.load_stand_in}
search_space:
  class: nasrun.search_spaces.ReconstructionSpace
  kwargs:
    widths: [0.125]
    middle_blocks: [1]
    dropouts: [0.2]
    graph_reasoning: [true]
    guided_attention: [true]
hyperparameters:
  batch_size: 32
  l2_decay: 1e-5
  learning_rate: 4e-3
  warmup_from_zero: true
  warmup_steps: 30
  lr_schedule: cosine
  num_steps: 1800
  steps_per_epoch: 600
  flood_level: 0.04
loss: {name: binary_crossentropy, from_logits: true}
loss_terms:
  reconstruction: {func: recce.reconstruction_error, weight: 0.1, features: [reconstruction]}
  contrast: {func: recce.contrast, weight: 0.1, features: [embedding, decoder_1, decoder_2]}
metrics: [acc, auroc, binary_crossentropy]
objective: val_auroc__max
seed: 0
