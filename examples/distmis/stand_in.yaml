# A smaller U-Net, on patches of the MNI152 brain.
load_data: {func: distmis.load_stand_in}
search_space:
  class: nasrun.search_spaces.UNet3DSpace
  kwargs: {depths: [2], widths: [4], kernels: [3], normalisations: [batch]}
hyperparameters:
  batch_size: 4
  lsr_batch_size: true
  learning_rate: 5e-3
  lsr_learning_rate: true
  lr_schedule: cosine
  num_epochs: 12
loss: soft_dice
metrics: [dice]
objective: val_dice__max
seed: 0
