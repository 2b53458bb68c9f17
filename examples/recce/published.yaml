# RECCE's recipe. Set DATA to a folder with train/ and valid/, each with real/ and fake/, and:
#   nasrun run published.yaml --set search_space.kwargs.encoder_weights=xception_notop.h5
load_data: {func: recce.load_faces, kwargs: {folder: $DATA, side: 299}}
search_space: {class: nasrun.search_spaces.ReconstructionSpace}
arch_seq: reference
hyperparameters:
  batch_size: 32
  l2_decay: 1e-5
  learning_rate: 2e-4
  warmup_from_zero: true
  warmup_steps: 1000
  lr_schedule: {name: step, unit: step, every: 22500, factor: 0.5}
  num_steps: 90000
  steps_per_epoch: 1000
  flood_level: 0.04
  precision: float16
  loss_scale: 1024
  callbacks: {recce.ShowReconstructions: {load: recce.load_faces, folder: $DATA, side: 299}}
  verbose: 1
loss: {name: binary_crossentropy, from_logits: true}
loss_terms:
  reconstruction: {func: recce.reconstruction_error, weight: 0.1, features: [reconstruction]}
  contrast: {func: recce.contrast, weight: 0.1, features: [embedding, decoder_1, decoder_2]}
metrics: [acc, auroc, binary_crossentropy]
objective: val_acc__max
log_dir: runs/recce
job_id: published
